{{- $v := .Values }}
{{- $tls := not (empty $v.secrets.tls) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "nybble.metadata" (dict "root" .) | nindent 2 }}
  annotations: {{ toJson $v.service.annotations }}
spec:
  type: {{ $v.service.type }}
  selector:
    {{- include "nybble.serverSelector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int $v.service.httpPort }}, targetPort: http, appProtocol: {{ ternary "https" "http" $tls }}}
    - {name: grpc, port: {{ int $v.ports.grpc }}, targetPort: grpc, appProtocol: {{ ternary "tls" "kubernetes.io/h2c" $tls }}}
---
# A gRPC client keeps one connection, which the Service above would pin to one pod. This name gives it
# the address of every ready pod.
apiVersion: v1
kind: Service
metadata:
  {{- include "nybble.metadata" (dict "root" . "suffix" "-grpc") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "nybble.serverSelector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ int $v.ports.grpc }}, targetPort: grpc, appProtocol: {{ ternary "tls" "kubernetes.io/h2c" $tls }}}
