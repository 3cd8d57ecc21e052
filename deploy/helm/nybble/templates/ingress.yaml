{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "nybble.metadata" (dict "root" $) | nindent 2 }}
  {{- $defaults := dict }}
  {{- if $.Values.secrets.tls }}
  {{- $defaults = dict "nginx.ingress.kubernetes.io/backend-protocol" "HTTPS" }}
  {{- end }}
  annotations: {{ merge dict .annotations $defaults | toJson }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}
  {{- end }}
  rules:
    - http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "nybble.name" $ }}, port: {name: http}}
      {{- with .host }}
      host: {{ quote . }}
      {{- end }}
{{- end }}
{{- end }}
