# weir-gateway envoy --rules rules.yaml --redis redis://127.0.0.1:6379 \
#     --listen 127.0.0.1:8081 --http 127.0.0.1:8181 (and 8082 with 8182)
domain: app
descriptors:
  # Each address has a bucket of 20, which refills at 10 a second.
  - key: remote_address
    rate_limit:
      rate: 10/s
      burst: 20
