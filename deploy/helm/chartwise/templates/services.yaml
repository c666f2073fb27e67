apiVersion: v1
kind: Service
metadata:
  name: {{ include "chartwise.name" . }}
  labels: {{- include "chartwise.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "chartwise.selector" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
---
# The metrics port needs no key, so it stays off the Service that a load balancer may publish.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "chartwise.name" . }}-metrics
  labels: {{- include "chartwise.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "chartwise.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 9100
      targetPort: metrics
