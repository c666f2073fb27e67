{{- define "chartwise.monitoringMetadata" -}}
metadata:
  name: {{ include "chartwise.name" .root }}{{ .suffix }}
  labels: {{- include "chartwise.labels" .root | fromYaml | merge (deepCopy .own.labels) | toYaml | nindent 4 }}
{{- end }}

{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "chartwise.monitoringMetadata" (dict "root" . "own" $monitoring.serviceMonitor "suffix" "") }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "chartwise.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
{{- end }}

{{- if $monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "chartwise.monitoringMetadata" (dict "root" . "own" $monitoring.rules "suffix" "") }}
spec: {{- .Files.Get "prometheus/rules.yml" | required "The link to deploy/prometheus is broken; use `helm package` to move the chart." | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "chartwise.monitoringMetadata" (dict "root" . "own" $monitoring.dashboards "suffix" "-dashboards") }}
data:
  {{- /* The sidecar puts every application's files in one folder, so they need a prefix. */}}
  {{- range $path, $_ := .Files.Glob "grafana/**.json" }}
  chartwise-{{ base $path | trimPrefix "chartwise-" }}: {{ $.Files.Get $path | toJson }}
  {{- else }}
  {{- fail "The link to deploy/grafana is broken; use `helm package` to move the chart." }}
  {{- end }}
{{- end }}
