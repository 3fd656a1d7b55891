# scripts/manifests makes this from the Helm chart. Put your own changes in kustomization.yml.
- op: replace
  path: /spec/template/spec/terminationGracePeriodSeconds
  value: 35
- op: replace
  path: /spec/template/spec/containers/0/args
  value:
  - envoy
  - --rules=/etc/weir-rules
  - --http=0.0.0.0:8080
  - --config=/etc/weir/weir.toml
  - --listen=0.0.0.0:8081
  - --admin=0.0.0.0:9090
  - --log-format=json
- op: replace
  path: /spec/template/spec/containers/0/ports
  value:
  - name: grpc
    containerPort: 8081
  - name: admin
    containerPort: 9090
  - name: http
    containerPort: 8080
- op: replace
  path: /spec/template/spec/containers/0/volumeMounts
  value:
  - name: config
    mountPath: /etc/weir
    readOnly: true
  - name: rules
    mountPath: /etc/weir-rules
    readOnly: true
- op: replace
  path: /spec/template/spec/volumes
  value:
  - name: config
    projected:
      sources:
      - configMap:
          name: weir-gateway-settings
  - name: rules
    configMap:
      name: weir-gateway
