# scripts/manifests makes this from the Helm chart. Put your own changes in kustomization.yml.
apiVersion: v1
kind: Service
metadata:
  name: weir-gateway
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: weir-gateway
  ports:
  - name: http
    port: 80
    targetPort: http
