# scripts/manifests makes this from the Helm chart. Put your own changes in kustomization.yml.
apiVersion: v1
data:
  weir.toml: |
    # The URL comes from the Secret, as WEIR_REDIS_URL.
    [redis]
kind: ConfigMap
metadata:
  name: weir-gateway-settings
