{{- include "weir.check" . -}}
{{- $isEnvoy := eq .Values.mode "envoy" -}}
{{- $listen := include "weir.listen" . -}}
{{- $admin := include "weir.admin" . -}}
{{- $adminPort := splitList ":" $admin | last -}}
{{- $annotations := dict "checksum/restart" (include "weir.restartChecksum" .) -}}
{{- if not .Values.monitoring.podMonitor.enabled -}}
  {{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" $adminPort) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "weir.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "weir.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels:
        {{- include "weir.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- mergeOverwrite $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "weir.graceSeconds" . }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "weir.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: gateway
          {{- with .Values.image }}
          image: {{ printf "%s:%s@%s" .repository (.tag | default $.Chart.AppVersion) .digest | trimSuffix "@" | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            {{- if $isEnvoy }}
            - envoy
            - --rules=/etc/weir-rules
            - --http={{ regexReplaceAll "[0-9]+$" $listen "8080" }}
            {{- end }}
            - --config=/etc/weir/weir.toml
            - --listen={{ $listen }}
            - --admin={{ $admin }}
            - --log-format={{ .Values.logFormat }}
          {{- if or .Values.redis.enabled .Values.env }}
          env:
            {{- if .Values.redis.enabled }}
            - name: WEIR_REDIS_URL
              valueFrom:
                secretKeyRef: { name: {{ quote .Values.redis.secretName }}, key: url }
            - name: WEIR_SECRET
              valueFrom:
                secretKeyRef: { name: {{ quote .Values.redis.secretName }}, key: secret }
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - { name: {{ include "weir.portName" . }}, containerPort: {{ splitList ":" $listen | last }} }
            - { name: admin, containerPort: {{ $adminPort }} }
            {{- if $isEnvoy }}
            - { name: http, containerPort: 8080 }
            {{- end }}
          {{- /* Long lists of plans, overrides and blocks are loaded before it listens. */}}
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          {{- /* /healthz does not depend on Redis, so an outage takes no pod out of service. */}}
          readinessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            {{- /* Keeps accepting until the Service has stopped sending. */}}
            preStop:
              sleep: { seconds: 5 }
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/weir, readOnly: true }
            {{- if $isEnvoy }}
            - { name: rules, mountPath: /etc/weir-rules, readOnly: true }
            {{- end }}
      volumes:
        - name: config
          projected:
            sources:
              - {{ .Values.configInSecret | ternary "secret" "configMap" }}: { name: {{ include "weir.configName" . | quote }} }
              {{- with .Values.filesFrom }}
              {{- toYaml . | nindent 14 }}
              {{- end }}
        {{- if $isEnvoy }}
        - name: rules
          configMap: { name: {{ include "weir.name" . | quote }} }
        {{- end }}
