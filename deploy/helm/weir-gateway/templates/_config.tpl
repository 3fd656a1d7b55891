{{/* What the chart reads from the gateway's config, and the two things that it adds. */}}

{{/* The config's text, as the pods get it. */}}
{{- define "weir.config" -}}
{{- $text := .Values.config | default "" -}}
{{- $config := fromToml $text -}}
{{- if and (eq .Values.mode "proxy") (not (hasKey ($config.server | default dict) "drain_timeout")) -}}
  {{- $text = include "weir.withLongDrain" $text -}}
{{- end -}}
{{- /* With this table, an empty URL in the Secret stops the pod. Without it the pod would count in memory. */ -}}
{{- if and .Values.redis.enabled (not (hasKey $config "redis")) -}}
  {{- $text = printf "%s\n[redis]\n" ($text | default "# The URL comes from the Secret, as WEIR_REDIS_URL.") -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{/*
Adds a drain that is long enough for a model's stream. It edits the text, since writing the TOML
anew would lose its comments and its order, and then checks that nothing else has changed.
*/}}
{{- define "weir.withLongDrain" -}}
{{- $line := `drain_timeout = "10min"` -}}
{{- $header := `(?m)^[ \t]*\[[ \t]*server[ \t]*\][^\r\n]*` -}}
{{- $text := printf "%s\n[server]\n%s\n" . $line -}}
{{- if regexMatch $header . -}}
  {{- $text = regexReplaceAll $header . (printf "${0}\n%s" $line) -}}
{{- else if regexMatch `(?m)^[ \t]*server[ \t]*\.` . -}}
  {{- $text = printf "server.%s\n%s" $line . -}}
{{- else if hasKey (fromToml .) "server" -}}
  {{- $text = . -}}
{{- end -}}
{{- $wanted := mergeOverwrite (fromToml .) (dict "server" (fromToml $line)) -}}
{{- if ne (toJson (fromToml $text)) (toJson $wanted) -}}
  {{- fail (printf "config: the chart cannot add to a `server` that is written this way; add %s to it" $line) -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{/* The flags and the container's ports both come from these two. */}}
{{- define "weir.listen" -}}
{{ (fromToml (.Values.config | default "")).listen | default (eq .Values.mode "envoy" | ternary "0.0.0.0:8081" "0.0.0.0:8080") }}
{{- end -}}

{{- define "weir.admin" -}}
{{ (fromToml (.Values.config | default "")).admin | default "0.0.0.0:9090" }}
{{- end -}}

{{/* It changes with what the gateway reads only at start, and so rolls the pods. */}}
{{- define "weir.restartChecksum" -}}
{{- $config := include "weir.config" . | fromToml -}}
{{- if ne .Values.mode "envoy" -}}
  {{- $config = pick $config "listen" "admin" "upstream" "forward_auth" "forward_auth_headers" "local_capacity" "max_waiters" "server" "proxy" "redis" "alerts" -}}
{{- end -}}
{{- $certificates := list -}}
{{- range list (dig "redis" "ca_file" "" $config) (dig "redis" "cert_file" "" $config) (dig "redis" "key_file" "" $config) (dig "proxy" "ca_file" "" $config) -}}
  {{- $certificates = append $certificates (get ($.Values.files | default dict) (base .)) -}}
{{- end -}}
{{- list $config $certificates | toJson | sha256sum -}}
{{- end -}}

{{/* The 5 s of preStop, the drain, 6 s for hung-up calls, the flush and the webhook, and 4 s to spare. */}}
{{- define "weir.graceSeconds" -}}
{{- $drain := include "weir.config" . | fromToml | dig "server" "drain_timeout" "20s" | toString -}}
{{- add 5 (include "weir.seconds" $drain) 6 4 -}}
{{- end -}}

{{/* A duration as the gateway reads it, such as "1h 30min", in seconds, rounded up. */}}
{{- define "weir.seconds" -}}
{{- $units := dict "ms|msecs?|millis" 0.001 "s|secs?|seconds?" 1 "m|mins?|minutes?" 60 "h|hrs?|hours?" 3600 "d|days?" 86400 -}}
{{- $rest := lower . -}}
{{- $seconds := 0 -}}
{{- range $part := regexFindAll `[0-9]+(\.[0-9]+)? *[a-z]+` $rest -1 -}}
  {{- range $names, $length := $units -}}
    {{- if regexMatch (printf "^[0-9. ]+(%s)$" $names) $part -}}
      {{- $seconds = addf $seconds (mulf (regexFind `[0-9.]+` $part) $length) -}}
      {{- $rest = regexReplaceAll (printf "^ *%s" (regexQuoteMeta $part)) $rest "" -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if or (not .) (and (trim $rest) (ne . "0")) (gt (float64 $seconds) 86400.0) -}}
  {{- fail (printf "config: server.drain_timeout is %q; write a time of up to a day, such as 90s or 10min" .) -}}
{{- end -}}
{{- ceil $seconds | int -}}
{{- end -}}
