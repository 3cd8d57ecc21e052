{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "nybble.metadata" (dict "root" $ "labels" .labels) | nindent 2 }}
spec:
  # The dashboard and the autoscaler find a release by its job.
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels:
      {{- include "nybble.serverSelector" $ | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, path: /metrics, interval: {{ quote .interval }}}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nybble.metadata" (dict "root" $ "suffix" "-dashboard" "labels" .labels) | nindent 2 }}
data:
  nybble.json: {{ $.Files.Get "dashboards/nybble.json" | toJson }}
{{- end }}
{{- end }}
