# The gateway's Deployment, run as Envoy's rate limit service for Istio's ingress gateway.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# An EnvoyFilter must be in its workload's namespace, or in Istio's own.
namespace: istio-system

resources:
  - ../kubernetes
  - settings.yml
  - envoy-filter.yml

configMapGenerator:
  - name: weir-gateway
    behavior: replace
    files: [rules.yaml]
    options:
      disableNameSuffixHash: true

patches:
  - target: { kind: Deployment, name: weir-gateway }
    path: deployment.patch.yml
  - target: { kind: Service, name: weir-gateway }
    path: service.patch.yml

replacements:
  - source: { kind: EnvoyFilter, name: weir-gateway, fieldPath: spec.configPatches }
    targets:
      - select: { kind: EnvoyFilter, name: weir-gateway-helm }
        fieldPaths: [spec.configPatches]
