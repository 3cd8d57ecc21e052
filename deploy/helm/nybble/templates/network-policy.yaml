{{- define "nybble.policyTypes" -}}
{{- if .Values.networkPolicy.limitEgress -}}
policyTypes: [Ingress, Egress]
egress:
  - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
  - to:
      - podSelector:
          matchLabels:
            {{- include "nybble.shardSelector" . | nindent 12 }}
  {{- range .Values.networkPolicy.egress }}
  - {{ toJson . }}
  {{- end }}
{{- else -}}
policyTypes: [Ingress]
{{- end -}}
{{- end }}

{{- $v := .Values }}
{{- if $v.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "nybble.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "nybble.serverSelector" . | nindent 6 }}
  # A rule with no peers would admit everyone, so it is left out.
  ingress:
    {{- with $v.networkPolicy.clients }}
    - from: {{ toJson . }}
      ports: [{port: {{ int $v.ports.http }}}, {port: {{ int $v.ports.grpc }}}]
    {{- end }}
    {{- with $v.networkPolicy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: {{ int $v.ports.metrics }}}]
    {{- end }}
  {{- include "nybble.policyTypes" . | nindent 2 }}
{{- if $v.multiHost.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "nybble.metadata" (dict "root" . "suffix" "-shards") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "nybble.shardSelector" . | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "nybble.serverSelector" . | nindent 14 }}
      ports:
        {{- range until (int $v.shardsPerPod) }}
        - port: {{ add $v.multiHost.port . }}
        {{- end }}
    # NCCL takes any port.
    - from:
        - podSelector:
            matchLabels:
              {{- include "nybble.shardSelector" . | nindent 14 }}
  {{- include "nybble.policyTypes" . | nindent 2 }}
{{- end }}
{{- end }}
