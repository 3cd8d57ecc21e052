{{/* Short enough for "-shards" and the hash that a StatefulSet adds to make a label of 63. */}}
{{- define "nybble.name" -}}
{{- $name := ternary .Release.Name (printf "%s-nybble" .Release.Name) (contains "nybble" .Release.Name) -}}
{{- /* A Service's name starts with a letter and has no dots. */ -}}
{{- $valid := regexReplaceAll "^([0-9])" (replace "." "-" $name) "n${1}" -}}
{{- if and (eq $name $valid) (le (len $name) 45) -}}
{{ $name }}
{{- else -}}
{{ $valid | trunc 38 | trimSuffix "-" }}-{{ sha256sum $name | trunc 6 }}
{{- end -}}
{{- end }}

{{/* Every pod of the release. */}}
{{- define "nybble.selector" -}}
app.kubernetes.io/name: nybble
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* The pods that take requests: whole servers, or the router. */}}
{{- define "nybble.serverSelector" -}}
{{ include "nybble.selector" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "nybble.shardSelector" -}}
{{ include "nybble.selector" . }}
app.kubernetes.io/component: shards
{{- end }}

{{/* Takes root, and optionally a suffix for the name and more labels. */}}
{{- define "nybble.metadata" -}}
name: {{ include "nybble.name" .root }}{{ .suffix | default "" }}
namespace: {{ quote .root.Release.Namespace }}
labels:
  {{- include "nybble.selector" .root | nindent 2 }}
  app.kubernetes.io/version: {{ quote .root.Chart.AppVersion }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* In the order of ranks. The names are relative, so the cluster's domain does not matter. */}}
{{- define "nybble.shardAddresses" -}}
{{- $shards := printf "%s-shards" (include "nybble.name" .) -}}
{{- $addresses := list -}}
{{- range $host := until (int .Values.multiHost.hosts) -}}
{{- range $index := until (int $.Values.shardsPerPod) -}}
{{- $port := add $.Values.multiHost.port $index -}}
{{- $addresses = append $addresses (printf "%s-%d.%s.%s.svc:%d" $shards $host $shards $.Release.Namespace $port) -}}
{{- end -}}
{{- end -}}
{{ join "," $addresses }}
{{- end }}
