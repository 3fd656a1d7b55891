{{- if .Values.monitoring.dashboard.enabled -}}
{{- $metadata := include "weir.metadataWith" (list . .Values.monitoring.dashboard.labels) | fromYaml -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- set $metadata "name" (printf "%s-dashboard" $metadata.name) | toYaml | nindent 2 }}
data:
  weir.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
