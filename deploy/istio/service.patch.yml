# scripts/manifests makes this from the Helm chart. Put your own changes in kustomization.yml.
- op: replace
  path: /spec/ports
  value:
  - name: grpc
    port: 8081
    targetPort: grpc
