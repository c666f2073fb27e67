{{/* The whole processors in a container's CPU limit, or else in its request. At least 1. */}}
{{- define "chartwise.threads" -}}
{{- $cpu := .limits.cpu | default (.requests).cpu | default 1 | toString -}}
{{- divf (trimSuffix "m" $cpu) (hasSuffix "m" $cpu | ternary 1000 1) | floor | max 1 -}}
{{- end }}

{{/* The bytes of a container's memory limit, less 512 MiB for the program itself. */}}
{{- define "chartwise.spareBytes" -}}
{{- $units := dict "M" 1e6 "G" 1e9 "T" 1e12 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $unit := regexFind "[A-Za-z]+$" .limits.memory -}}
{{- $bytes := mulf (trimSuffix $unit .limits.memory) (get $units $unit) | int64 -}}
{{- if lt $bytes 2000000000 -}}
{{- fail (printf "A memory limit of %s leaves too little for fits and models; set 2Gi or more." .limits.memory) -}}
{{- end -}}
{{- sub $bytes 536870912 -}}
{{- end }}

{{- define "chartwise.databaseUrl" -}}
- name: CHARTWISE_DATABASE_URL
  valueFrom:
    secretKeyRef:
      name: {{ .Values.database.existingSecret | quote }}
      key: {{ .Values.database.entry | quote }}
{{- end }}

{{/* A server's or a worker's `envFrom` and `env`. Takes the root context, its values and its settings. */}}
{{- define "chartwise.environment" -}}
{{- $values := .root.Values -}}
{{- $settings := dict "host" "0.0.0.0" "metrics_port" 9100 "data_dir" "/data" -}}
{{- if $values.artifacts.url }}{{ $_ := set $settings "artifacts_url" $values.artifacts.url }}{{ end -}}
{{- /* The hook migrates PostgreSQL. */ -}}
{{- if $values.database.existingSecret }}{{ $_ := set $settings "migrate" false }}{{ end -}}
{{- range list .settings $values.settings -}}
{{- range $name, $value := . }}{{ $_ := set $settings $name $value }}{{ end -}}
{{- end -}}
{{- with $values.artifacts.existingSecret -}}
envFrom:
  - secretRef:
      name: {{ quote . }}
{{ end -}}
env:
  {{- range $name, $value := $settings }}
  - name: CHARTWISE_{{ upper $name }}
    {{- /* Helm would write a large number as 1e+09. */}}
    value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
  {{- /* Left alone, the numerical libraries would start a thread for each processor of the node. */}}
  {{- range list "CHARTWISE_THREADS" "NUMBA_NUM_THREADS" "OMP_NUM_THREADS" "OPENBLAS_NUM_THREADS" }}
  - name: {{ . }}
    value: {{ include "chartwise.threads" $.own.resources | quote }}
  {{- end }}
  {{- if $values.database.existingSecret }}
  {{- include "chartwise.databaseUrl" .root | nindent 2 }}
  {{- end }}
  {{- with $values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
