{{- $monitoring := .Values.monitoring -}}
{{- if $monitoring.alerts.enabled -}}
{{- if not (or $monitoring.podMonitor.enabled $monitoring.job) -}}
  {{- fail "monitoring.alerts needs monitoring.podMonitor.enabled=true, or in monitoring.job the job that scrapes the pods" -}}
{{- end -}}
{{- $alerts := .Files.Get "files/alerts.yml" | fromYaml -}}
{{- if not $alerts.groups }}{{ fail "files/alerts.yml is a link into the repository; copy the chart with `helm package`" }}{{ end -}}
{{- $job := printf "job=%q" (include "weir.job" .) -}}
{{- range $alerts.groups -}}
  {{- range .rules -}}
    {{- /* Each metric gets this release's job, or two releases would both fire for either's pods. */ -}}
    {{- $expr := regexReplaceAll `\b(weir_\w+|up)\b\{?` .expr (printf "${0}{%s}" $job) -}}
    {{- $_ := set . "expr" (replace (printf "{{%s}" $job) (printf "{%s, " $job) $expr) -}}
    {{- if and $monitoring.docsUrl (dig "annotations" "runbook_url" "" . | hasPrefix "docs/") -}}
      {{- $_ := set .annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" $monitoring.docsUrl) .annotations.runbook_url) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "weir.metadataWith" (list . $monitoring.labels) | nindent 2 }}
spec:
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
