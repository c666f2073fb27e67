{{- if not .Values.keys.existingSecret }}
{{- $name := include "chartwise.keysSecret" . }}
{{- $present := lookup "v1" "Secret" .Release.Namespace $name | dig "data" .Values.keys.entry "" }}
{{- $new := printf "read:%s,predict:%s,manage:%s" (randAlphaNum 40) (randAlphaNum 40) (randAlphaNum 40) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "chartwise.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{ .Values.keys.entry | quote }}: {{ $present | default (b64enc $new) | quote }}
{{- end }}
