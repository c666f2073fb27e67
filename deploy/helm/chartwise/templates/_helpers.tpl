{{/* Short enough to leave room for a suffix within 63 characters. */}}
{{- define "chartwise.name" -}}
{{- $name := contains "chartwise" .Release.Name | ternary .Release.Name (printf "%s-chartwise" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "chartwise.selector" -}}
app.kubernetes.io/name: chartwise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "chartwise.labels" -}}
{{ include "chartwise.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "chartwise.keysSecret" -}}
{{- .Values.keys.existingSecret | default (printf "%s-keys" (include "chartwise.name" .)) -}}
{{- end }}

{{- define "chartwise.claim" -}}
{{- .Values.volume.existingClaim | default (printf "%s-data" (include "chartwise.name" .)) -}}
{{- end }}

{{/* Each of the next three is empty if false. */}}
{{- define "chartwise.onVolume" -}}
{{- if not (and .Values.database.existingSecret .Values.artifacts.url) }}true{{ end -}}
{{- end }}

{{- define "chartwise.hasWorkers" -}}
{{- if or .Values.worker.replicas .Values.worker.autoscaling.enabled }}true{{ end -}}
{{- end }}

{{- define "chartwise.severalServers" -}}
{{- if or (gt (int .Values.server.replicas) 1) .Values.server.autoscaling.enabled }}true{{ end -}}
{{- end }}

{{/* What every pod has. Takes the root context, and the values of the server or the worker. */}}
{{- define "chartwise.pod" -}}
{{- $values := .root.Values -}}
automountServiceAccountToken: false
{{- /* A Service named chartwise would otherwise set CHARTWISE_PORT to a URL. */}}
enableServiceLinks: false
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick .own "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $field }}: {{- toYaml $value | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. */}}
{{- define "chartwise.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
volumeMounts:
  - name: tmp
    mountPath: /tmp
  - name: data
    mountPath: /data
{{- end }}

{{/* The start of a Deployment, up to its pod's own fields. Also takes the component's name. */}}
{{- define "chartwise.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "chartwise.name" .root }}-{{ .component }}
  labels: {{- include "chartwise.labels" .root | nindent 4 }}
spec:
  {{- if not .own.autoscaling.enabled }}
  replicas: {{ .own.replicas }}
  {{- end }}
  strategy:
    {{- if include "chartwise.onVolume" .root }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
    {{- end }}
  selector:
    matchLabels: {{- include "chartwise.selector" .root | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
  template:
    metadata:
      labels: {{- include "chartwise.labels" .root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
        {{- with .own.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .own.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "chartwise.pod" . | nindent 6 }}
      serviceAccountName: {{ include "chartwise.name" .root }}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: data
          {{- if include "chartwise.onVolume" .root }}
          persistentVolumeClaim:
            claimName: {{ include "chartwise.claim" .root | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
{{- end }}
