# deploy/istio as it was before the chart. Installs made from it must upgrade in place.
apiVersion: v1
kind: Service
metadata:
  labels: {app.kubernetes.io/name: weir-gateway}
  name: weir-gateway
  namespace: istio-system
spec:
  ports:
  - {name: grpc, port: 8081, targetPort: grpc}
  selector: {app.kubernetes.io/name: weir-gateway}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels: {app.kubernetes.io/name: weir-gateway}
  name: weir-gateway
  namespace: istio-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: weir-gateway}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      annotations: {prometheus.io/port: '9090', prometheus.io/scrape: 'true'}
      labels: {app.kubernetes.io/name: weir-gateway}
    spec:
      automountServiceAccountToken: false
      containers:
      - args: [envoy, --rules, /etc/weir, --admin, '0.0.0.0:9090', --log-format, json]
        env:
        - name: WEIR_REDIS_URL
          valueFrom:
            secretKeyRef: {key: url, name: weir-redis}
        - name: WEIR_SECRET
          valueFrom:
            secretKeyRef: {key: secret, name: weir-redis}
        image: registry.example.com/weir-gateway:0.1.0
        lifecycle:
          preStop:
            sleep: {seconds: 5}
        livenessProbe:
          httpGet: {path: /healthz, port: admin}
          periodSeconds: 10
          timeoutSeconds: 5
        name: gateway
        ports:
        - {containerPort: 8080, name: http}
        - {containerPort: 9090, name: admin}
        - {containerPort: 8081, name: grpc}
        readinessProbe:
          httpGet: {path: /healthz, port: admin}
          periodSeconds: 5
        resources:
          limits: {memory: 512Mi}
          requests: {cpu: 500m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop: [ALL]
          readOnlyRootFilesystem: true
        volumeMounts:
        - {mountPath: /etc/weir, name: config, readOnly: true}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
      - labelSelector:
          matchLabels: {app.kubernetes.io/name: weir-gateway}
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      volumes:
      - configMap: {name: weir-gateway}
        name: config
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels: {app.kubernetes.io/name: weir-gateway}
  name: weir-gateway
  namespace: istio-system
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: weir-gateway}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  labels: {app.kubernetes.io/name: weir-gateway}
  name: weir-gateway
  namespace: istio-system
spec:
  maxReplicas: 12
  metrics:
  - resource:
      name: cpu
      target: {averageUtilization: 70, type: Utilization}
    type: Resource
  minReplicas: 3
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: weir-gateway}
