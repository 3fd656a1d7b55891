{{- include "weir.check" . -}}
{{- $files := merge (dict "weir.toml" (include "weir.config" .)) (.Values.files | default dict) -}}
{{- $metadata := include "weir.metadata" . | fromYaml -}}
{{- $object := dict "apiVersion" "v1" "kind" "ConfigMap" "data" $files -}}
{{- $_ := set $object "metadata" (merge (dict "name" (include "weir.configName" .)) $metadata) -}}
{{- if .Values.configInSecret -}}
  {{- $_ := set $object "kind" "Secret" -}}
  {{- range $name, $text := $files }}{{ $_ := set $files $name (b64enc $text) }}{{ end -}}
{{- end -}}
{{- /* Whole objects, so that no text ends a document, where Helm would trim its last lines. */ -}}
{{ toYaml $object }}
{{- if eq .Values.mode "envoy" }}
---
{{ dict "apiVersion" "v1" "kind" "ConfigMap" "data" .Values.rules "metadata" $metadata | toYaml }}
{{- end }}
