apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yml
  - service.yml
  - scaling.yml

labels:
  - pairs:
      app.kubernetes.io/name: weir-gateway
    includeSelectors: true

images:
  - name: weir-gateway
    newName: registry.example.com/weir-gateway # where you pushed it
    newTag: 0.1.0

configMapGenerator:
  - name: weir-gateway
    files: [weir.toml]
    options:
      # The same name each time, so that changed limits are reloaded with no rollout.
      disableNameSuffixHash: true
