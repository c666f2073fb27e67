apiVersion: 1
providers:
  - name: chartwise
    folder: chartwise
    type: file
    options:
      path: /etc/grafana/dashboards
