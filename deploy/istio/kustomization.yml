# The gateway's Deployment, run as Envoy's rate limit service for Istio's ingress gateway.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# An EnvoyFilter must be in its workload's namespace, or in Istio's own.
namespace: istio-system

resources:
  - ../kubernetes
  - envoy-filter.yml

configMapGenerator:
  - name: weir-gateway
    behavior: replace
    files: [rules.yaml]
    options:
      disableNameSuffixHash: true

patches:
  - target: { kind: Deployment, name: weir-gateway }
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/args
        value: [envoy, --rules, /etc/weir, --admin, "0.0.0.0:9090", --log-format, json]
      - op: add
        path: /spec/template/spec/containers/0/ports/-
        value: { name: grpc, containerPort: 8081 }
  - target: { kind: Service, name: weir-gateway }
    patch: |
      # Istio speaks HTTP/2 to a port of this name.
      - op: replace
        path: /spec/ports
        value: [{ name: grpc, port: 8081, targetPort: grpc }]

replacements:
  - source: { kind: EnvoyFilter, name: weir-gateway, fieldPath: spec.configPatches }
    targets:
      - select: { kind: EnvoyFilter, name: weir-gateway-helm }
        fieldPaths: [spec.configPatches]
