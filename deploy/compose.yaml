# One server on a volume, with Prometheus and Grafana. See docs/deployment.md.
name: chartwise

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  chartwise:
    <<: *confined
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      CHARTWISE_API_KEYS: ${CHARTWISE_API_KEYS:?set it to scope:key,… with the scopes read, predict and manage}
      CHARTWISE_METRICS_PORT: 9100
      CHARTWISE_ALERT_WEBHOOK_URL: ${CHARTWISE_ALERT_WEBHOOK_URL:-}
    ports: ["127.0.0.1:8000:8000"]
    read_only: true
    tmpfs: [/tmp]
    volumes: [data:/data]
    # Longer than the 25 seconds that requests in progress get.
    stop_grace_period: 35s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz")
      interval: 10s
      timeout: 5s
      start_period: 10m

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus:/etc/prometheus/chartwise:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for the user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./compose/datasources.yml:/etc/grafana/provisioning/datasources/chartwise.yml:ro
      - ./compose/dashboards.yml:/etc/grafana/provisioning/dashboards/chartwise.yml:ro
      - ./grafana:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  data:
  prometheus:
  grafana:
