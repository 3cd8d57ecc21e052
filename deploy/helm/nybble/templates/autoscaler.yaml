{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- $name := include "nybble.name" $ }}
{{- $targets := dict "tgi_queue_size" .targetQueue "tgi_batch_current_size" .targetRunning }}
{{- /* A new replica takes minutes to load. The queue stays long meanwhile, so they come one at a time. */}}
{{- $behavior := dict
    "scaleUp" (dict "policies" (list (dict "type" "Pods" "value" 1 "periodSeconds" 60)))
    "scaleDown" (dict "stabilizationWindowSeconds" .scaleDownSeconds) }}
{{- if eq .kind "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "nybble.metadata" (dict "root" $) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{ toJson $behavior }}
  triggers:
    {{- range $metric, $target := $targets }}
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $.Values.autoscaling.prometheusAddress }}
        query: {{ printf "sum(avg_over_time(%s{namespace=%q, job=%q}[1m]))" $metric $.Release.Namespace $.Release.Name | quote }}
        threshold: {{ int $target | quote }}
    {{- end }}
{{- else }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "nybble.metadata" (dict "root" $) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  behavior: {{ toJson $behavior }}
  metrics:
    {{- range $metric, $target := $targets }}
    - type: Pods
      pods:
        metric: {name: {{ $metric }}}
        target: {type: AverageValue, averageValue: {{ int $target | quote }}}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
