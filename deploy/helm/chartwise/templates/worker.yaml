{{- if include "chartwise.hasWorkers" . }}
{{- $worker := .Values.worker }}
{{- $settings := dict "fit_memory_bytes" (include "chartwise.spareBytes" $worker.resources) }}
{{- $context := dict "root" . "component" "worker" "own" $worker "settings" $settings }}
{{- include "chartwise.deployment" $context }}
      containers:
        - name: worker
          args: [worker]
          {{- include "chartwise.container" . | nindent 10 }}
          {{- include "chartwise.environment" $context | nindent 10 }}
          resources: {{- toYaml $worker.resources | nindent 12 }}
          ports:
            - name: metrics
              containerPort: 9100
          # The port opens once the worker can take jobs.
          startupProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
{{- end }}
