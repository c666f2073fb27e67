global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [chartwise/rules.yml]

scrape_configs:
  - job_name: chartwise
    static_configs:
      - targets: [chartwise:9100]
