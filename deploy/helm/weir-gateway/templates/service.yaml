{{- $service := .Values.service -}}
{{- if and $service.headless (ne $service.type "ClusterIP") }}{{ fail "service.headless needs service.type=ClusterIP" }}{{ end -}}
{{- if and $service.headless (ne (include "weir.servicePort" .) (include "weir.listen" . | splitList ":" | last)) -}}
  {{- fail "a headless Service maps no ports, so leave service.port out" -}}
{{- end -}}
{{- if and $service.externalTrafficPolicy (eq $service.type "ClusterIP") -}}
  {{- fail "service.externalTrafficPolicy needs service.type=LoadBalancer or NodePort" -}}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- if $service.headless }}
  clusterIP: None
  {{- end }}
  {{- with $service.externalTrafficPolicy }}
  externalTrafficPolicy: {{ . }}
  {{- end }}
  selector:
    {{- include "weir.selector" . | nindent 4 }}
  ports:
    - name: {{ include "weir.portName" . }}
      port: {{ include "weir.servicePort" . }}
      targetPort: {{ include "weir.portName" . }}
