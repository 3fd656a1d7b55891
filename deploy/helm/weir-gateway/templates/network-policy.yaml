{{- $policy := .Values.networkPolicy -}}
{{- if $policy.enabled -}}
{{- /* A gateway that is cut off stays healthy, so each thing that it needs must be named. */ -}}
{{- if not $policy.clients }}{{ fail "networkPolicy.clients must say who may send requests" }}{{ end -}}
{{- if not $policy.scrapers }}{{ fail "networkPolicy.scrapers must say who may scrape the metrics" }}{{ end -}}
{{- $egress := $policy.egress -}}
{{- $rules := concat $egress.redis $egress.upstream $egress.other -}}
{{- if $egress.enabled -}}
  {{- $config := fromToml (.Values.config | default "") -}}
  {{- if and .Values.redis.enabled (not $egress.redis) }}{{ fail "networkPolicy.egress.redis must allow Redis" }}{{ end -}}
  {{- if and (eq .Values.mode "proxy") (not $egress.upstream) }}{{ fail "networkPolicy.egress.upstream must allow the upstream" }}{{ end -}}
  {{- if and (or $config.alerts (dig "jwt" "jwks" "" $config | contains "://")) (not $egress.other) -}}
    {{- fail "networkPolicy.egress.other must allow the config's webhook or JWT key server" -}}
  {{- end -}}
{{- else if $rules -}}
  {{- fail "networkPolicy.egress has rules, which hold only with networkPolicy.egress.enabled=true" -}}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $egress.enabled }}, Egress{{ end }}]
  ingress:
    - from:
        {{- toYaml $policy.clients | nindent 8 }}
      ports:
        - port: {{ include "weir.listen" . | splitList ":" | last }}
        {{- if eq .Values.mode "envoy" }}
        - port: 8080
        {{- end }}
    - from:
        {{- toYaml $policy.scrapers | nindent 8 }}
      ports:
        - port: {{ include "weir.admin" . | splitList ":" | last }}
  {{- if $egress.enabled }}
  egress:
    {{- /* To any address, since a cluster's DNS may be a pod, or a cache on the node. */}}
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
    {{- with $rules }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
{{- end }}
