apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: weir-gateway
spec:
  # As istioctl labels the ingress gateway.
  workloadSelector:
    labels: { istio: ingressgateway }
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: { name: envoy.filters.http.router }
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: app
            timeout: 0.02s
            # The service answers without Redis too. Set this to refuse requests when no pod does.
            failure_mode_deny: false
            enable_x_ratelimit_headers: DRAFT_VERSION_03
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  cluster_name: outbound|8081||weir-gateway.istio-system.svc.cluster.local
                  authority: weir-gateway.istio-system.svc.cluster.local
    # Behind a balancer, the address is the client's only with Istio's numTrustedProxies set, or
    # with externalTrafficPolicy: Local.
    - applyTo: VIRTUAL_HOST
      match:
        context: GATEWAY
      patch:
        operation: MERGE
        value:
          rate_limits:
            - actions: [remote_address: {}]
---
# The same for the label that Helm gives it. kustomization.yml copies the patches here.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: weir-gateway-helm
spec:
  workloadSelector:
    labels: { istio: ingress }
  configPatches: []
