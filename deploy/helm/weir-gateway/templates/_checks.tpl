{{/* Mistakes that the schema cannot see. `weir-gateway check` finds those within the config. */}}
{{- define "weir.check" -}}
{{- $config := fromToml (.Values.config | default "") -}}
{{- with $config.Error }}{{ fail (printf "config is not TOML; give it with --set-file config=weir.toml: %s" .) }}{{ end -}}
{{- range list "server" "proxy" "redis" "alerts" "jwt" "denied" -}}
  {{- if and (hasKey $config .) (not (kindIs "map" (get $config .))) }}{{ fail (printf "config: %s must be a table" .) }}{{ end -}}
{{- end -}}
{{- $given := dict "Values" .Values "config" $config -}}
{{- include (eq .Values.mode "envoy" | ternary "weir.checkRules" "weir.checkLimits") $given -}}
{{- include "weir.checkSecrets" $given -}}
{{- include "weir.checkFiles" $given -}}
{{- include "weir.checkPorts" . -}}
{{- if hasKey (.Values.files | default dict) "weir.toml" }}{{ fail "files: weir.toml is the name of the config itself" }}{{ end -}}
{{- if hasKey (.Values.podLabels | default dict) "app.kubernetes.io/name" -}}
  {{- fail "podLabels: app.kubernetes.io/name selects the pods; set fullnameOverride to change it" -}}
{{- end -}}
{{- end -}}

{{- define "weir.checkLimits" -}}
{{- if .Values.rules }}{{ fail "rules are for mode=envoy" }}{{ end -}}
{{- if not .config.limit }}{{ fail "config has no [[limit]]; give the gateway's file with --set-file config=weir.toml" }}{{ end -}}
{{- if eq .Values.mode "proxy" -}}
  {{- if .config.forward_auth }}{{ fail "config has forward_auth = true, so set mode=forward-auth" }}{{ end -}}
  {{- if not .config.upstream }}{{ fail "config has no upstream, so the proxy would answer every request itself" }}{{ end -}}
{{- else -}}
  {{- if not .config.forward_auth }}{{ fail "mode=forward-auth needs forward_auth = true at the top of the config, in place of upstream" }}{{ end -}}
  {{- if .config.upstream }}{{ fail "mode=forward-auth forwards nothing, so take upstream out of the config" }}{{ end -}}
  {{- if not .config.trusted_proxies }}{{ fail "mode=forward-auth needs your proxy's addresses in the config's trusted_proxies" }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "weir.checkRules" -}}
{{- if .config.limit }}{{ fail "in mode=envoy the config's [[limit]] would be ignored; limits go in rules" }}{{ end -}}
{{- $hasDescriptors := false -}}
{{- $domains := dict -}}
{{- $merges := false -}}
{{- range .Values.env }}{{ if eq .name "MERGE_DOMAIN_CONFIG" }}{{ $merges = true }}{{ end }}{{ end -}}
{{- range $name, $text := .Values.rules -}}
  {{- $file := fromYaml $text -}}
  {{- if not $file.domain -}}
    {{- fail (printf "rules.%s is not YAML with a domain; give it with --set-file. %s" $name ($file.Error | default "")) -}}
  {{- end -}}
  {{- $domain := toString $file.domain -}}
  {{- if and (hasKey $domains $domain) (not $merges) -}}
    {{- fail (printf "rules.%s and rules.%s have the same domain; join them, or set MERGE_DOMAIN_CONFIG in env" (get $domains $domain) $name) -}}
  {{- end -}}
  {{- $_ := set $domains $domain $name -}}
  {{- if $file.descriptors }}{{ $hasDescriptors = true }}{{ end -}}
{{- end -}}
{{- if not $hasDescriptors }}{{ fail "mode=envoy needs rules with descriptors: --set-file rules.NAME=rules.yaml" }}{{ end -}}
{{- end -}}

{{- define "weir.checkSecrets" -}}
{{- if dig "redis" "urls" "" .config -}}
  {{- fail "config has redis.urls; put the URL in the Secret that redis.secretName names, under the key url" -}}
{{- end -}}
{{- if and (hasKey .config "redis") (not .Values.redis.enabled) }}{{ fail "config has [redis], but redis.enabled is false" }}{{ end -}}
{{- range .Values.env -}}
  {{- if and $.Values.redis.enabled (has .name (list "WEIR_REDIS_URL" "WEIR_SECRET")) -}}
    {{- fail (printf "env: %s comes from the Secret that redis.secretName names" .name) -}}
  {{- end -}}
{{- end -}}
{{- if not .Values.configInSecret -}}
  {{- if dig "alerts" "webhook" "" .config }}{{ fail "a webhook's URL is often its only secret, so set configInSecret=true" }}{{ end -}}
  {{- range list (get .config "admin_tokens") (dig "redis" "password_file" "" .config) (dig "redis" "key_file" "" .config) -}}
    {{- if hasKey ($.Values.files | default dict) (base .) -}}
      {{- fail (printf "files: %s is secret; bring it in with filesFrom, or set configInSecret=true" .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* A pod cannot start without a file that its config names. What filesFrom brings is not known here. */}}
{{- define "weir.checkFiles" -}}
{{- $named := list (get .config "admin_tokens") -}}
{{- range $table, $keys := dict "redis" "ca_file cert_file key_file password_file" "proxy" "ca_file" "jwt" "jwks" "denied" "body html" -}}
  {{- range splitList " " $keys }}{{ $named = append $named (dig $table . "" $.config) }}{{ end -}}
{{- end -}}
{{- range .config.limit -}}
  {{- range .plans }}{{ $named = append $named .clients }}{{ end -}}
{{- end -}}
{{- range compact $named -}}
  {{- $name := toString . | clean | trimPrefix "/etc/weir/" -}}
  {{- if not (or $.Values.filesFrom (regexMatch `^(/|(?i)https?:)` $name) (hasKey ($.Values.files | default dict) $name)) -}}
    {{- fail (printf "config names %s, which the pods would lack; add it to files, whose names have no directory, or to filesFrom" .) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "weir.checkPorts" -}}
{{- $ports := eq .Values.mode "envoy" | ternary (dict "8080" "the Envoy service's HTTP listener") dict -}}
{{- range $key := list "listen" "admin" -}}
  {{- $address := include (printf "weir.%s" $key) $ -}}
  {{- $port := splitList ":" $address | last -}}
  {{- if or (not (regexMatch `^(0\.0\.0\.0|\[::\]):[1-9][0-9]{3,4}$` $address)) (lt (int $port) 1024) (gt (int $port) 65535) -}}
    {{- fail (printf "config: %s is %q; a pod needs 0.0.0.0 or [::], and a port from 1024 to 65535" $key $address) -}}
  {{- end -}}
  {{- with get $ports $port }}{{ fail (printf "config: %s has the port of %s, %s" $key . $port) }}{{ end -}}
  {{- $_ := set $ports $port $key -}}
{{- end -}}
{{- end -}}
