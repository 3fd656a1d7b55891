# scripts/manifests makes this from the Helm chart. Put your own changes in kustomization.yml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-gateway
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: weir-gateway
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weir-gateway
      annotations:
        prometheus.io/port: '9090'
        prometheus.io/scrape: 'true'
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 615
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: weir-gateway
      containers:
      - name: gateway
        image: weir-gateway
        args:
        - --config=/etc/weir/weir.toml
        - --listen=0.0.0.0:8080
        - --admin=0.0.0.0:9090
        - --log-format=json
        env:
        - name: WEIR_REDIS_URL
          valueFrom:
            secretKeyRef:
              name: weir-redis
              key: url
        - name: WEIR_SECRET
          valueFrom:
            secretKeyRef:
              name: weir-redis
              key: secret
        ports:
        - name: http
          containerPort: 8080
        - name: admin
          containerPort: 9090
        startupProbe:
          httpGet:
            path: /healthz
            port: admin
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 300
        readinessProbe:
          httpGet:
            path: /healthz
            port: admin
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /healthz
            port: admin
          periodSeconds: 10
          timeoutSeconds: 5
        lifecycle:
          preStop:
            sleep:
              seconds: 5
        resources:
          limits:
            memory: 512Mi
          requests:
            cpu: 500m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: config
          mountPath: /etc/weir
          readOnly: true
      volumes:
      - name: config
        projected:
          sources:
          - configMap:
              name: weir-gateway
