{{- $server := .Values.server }}
{{- $hasWorkers := include "chartwise.hasWorkers" . }}
{{- if and (include "chartwise.onVolume" .) (or $hasWorkers (include "chartwise.severalServers" .)) }}
{{- fail "Several servers, autoscaling and workers need PostgreSQL and S3. Set both database.existingSecret and artifacts.url, or keep to one server." }}
{{- end }}

{{- $spare := include "chartwise.spareBytes" $server.resources }}
{{- $settings := dict "port" 8000 "drain_seconds" $server.drainSeconds "shutdown_seconds" $server.shutdownSeconds "max_buffered_bytes" (div $spare 8) }}
{{- if $hasWorkers }}
{{- $_ := set $settings "fit_workers" 0 }}
{{- $_ := set $settings "cache_bytes" (div $spare 2) }}
{{- else }}
{{- $_ := set $settings "fit_memory_bytes" (div $spare 2) }}
{{- $_ := set $settings "cache_bytes" (div $spare 4) }}
{{- end }}
{{- $context := dict "root" . "component" "server" "own" $server "settings" $settings }}
{{- include "chartwise.deployment" $context }}
      terminationGracePeriodSeconds: {{ add $server.drainSeconds $server.shutdownSeconds 10 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "chartwise.selector" $ | nindent 14 }}
              app.kubernetes.io/component: server
        {{- end }}
      containers:
        - name: server
          args: [serve]
          {{- include "chartwise.container" . | nindent 10 }}
          {{- include "chartwise.environment" $context | nindent 10 }}
            - name: CHARTWISE_API_KEYS
              valueFrom:
                secretKeyRef:
                  name: {{ include "chartwise.keysSecret" . | quote }}
                  key: {{ .Values.keys.entry | quote }}
            {{- with .Values.alertWebhook }}
            {{- if and .existingSecret .url }}
            {{- fail "Set alertWebhook.existingSecret or alertWebhook.url, not both." }}
            {{- else if .existingSecret }}
            - name: CHARTWISE_ALERT_WEBHOOK_URL
              valueFrom:
                secretKeyRef:
                  name: {{ quote .existingSecret }}
                  key: {{ quote .entry }}
            {{- else if .url }}
            - name: CHARTWISE_ALERT_WEBHOOK_URL
              value: {{ quote .url }}
            {{- end }}
            {{- end }}
          resources: {{- toYaml $server.resources | nindent 12 }}
          ports:
            - name: http
              containerPort: 8000
            - name: metrics
              containerPort: 9100
          # Ten minutes, in case the image has no kernels for this processor.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
