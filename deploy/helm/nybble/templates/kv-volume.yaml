{{- with .Values.kvVolume }}
{{- if .size }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "nybble.metadata" (dict "root" $ "suffix" "-kv") | nindent 2 }}
spec:
  accessModes: [{{ .accessMode }}]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .size }}}
{{- end }}
{{- end }}
