{{- range $component, $own := pick .Values "server" "worker" }}
{{- if $own.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "chartwise.name" $ }}-{{ $component }}
  labels: {{- include "chartwise.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "chartwise.name" $ }}-{{ $component }}
  minReplicas: {{ $own.autoscaling.minReplicas }}
  maxReplicas: {{ $own.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: {{ $own.autoscaling.cpuPercent }}
{{- end }}
{{- end }}
{{- if include "chartwise.severalServers" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "chartwise.name" . }}-server
  labels: {{- include "chartwise.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.server.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "chartwise.selector" . | nindent 6 }}
      app.kubernetes.io/component: server
{{- end }}
