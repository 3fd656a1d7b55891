{{- define "weir.name" -}}
{{- $name := .Release.Name -}}
{{- if not (contains "weir-gateway" $name) }}{{ $name = printf "%s-weir-gateway" $name }}{{ end -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/*
The object that holds weir.toml. In envoy mode the plain name is that of the rules, which need a
directory to themselves.
*/}}
{{- define "weir.configName" -}}
{{ include "weir.name" . }}{{ if eq .Values.mode "envoy" }}-settings{{ end }}
{{- end -}}

{{/*
A Deployment's selector cannot change, and the plain manifests have always had only this label.
Its value is the release's full name, so that no two installs select each other's pods.
*/}}
{{- define "weir.selector" -}}
app.kubernetes.io/name: {{ include "weir.name" . | quote }}
{{- end -}}

{{- define "weir.labels" -}}
{{ include "weir.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end -}}

{{- define "weir.metadata" -}}
name: {{ include "weir.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "weir.labels" . | nindent 2 }}
{{- end -}}

{{/* Istio speaks HTTP/2 to a port that is named grpc. */}}
{{- define "weir.portName" -}}
{{ eq .Values.mode "envoy" | ternary "grpc" "http" }}
{{- end -}}

{{- define "weir.servicePort" -}}
{{- $usual := eq .Values.mode "envoy" | ternary 8081 80 -}}
{{- /* Clients of a headless Service connect to the pods themselves. */ -}}
{{- if .Values.service.headless }}{{ $usual = include "weir.listen" . | splitList ":" | last }}{{ end -}}
{{ .Values.service.port | default $usual }}
{{- end -}}

{{- define "weir.job" -}}
{{ .Values.monitoring.job | default (printf "%s/%s" .Release.Namespace (include "weir.name" .)) }}
{{- end -}}

{{/* Takes a list of the root and more labels. */}}
{{- define "weir.metadataWith" -}}
{{- $metadata := include "weir.metadata" (first .) | fromYaml -}}
{{- mergeOverwrite $metadata (dict "labels" (last . | default dict)) | toYaml -}}
{{- end -}}
