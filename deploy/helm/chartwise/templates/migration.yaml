{{- if .Values.database.existingSecret }}
# It runs before the release's other objects exist, so it refers to none of them.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "chartwise.name" . }}-migration
  labels: {{- include "chartwise.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "chartwise.labels" . | nindent 8 }}
        app.kubernetes.io/component: migration
        {{- with .Values.server.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "chartwise.pod" (dict "root" . "own" .Values.server) | nindent 6 }}
      restartPolicy: Never
      volumes:
        - name: tmp
          emptyDir: {}
        - name: data
          emptyDir: {}
      containers:
        - name: migration
          args: [migrate]
          {{- include "chartwise.container" . | nindent 10 }}
          env:
            {{- include "chartwise.databaseUrl" . | nindent 12 }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: 1, memory: 512Mi}
{{- end }}
