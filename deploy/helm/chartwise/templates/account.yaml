apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "chartwise.name" . }}
  labels: {{- include "chartwise.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
