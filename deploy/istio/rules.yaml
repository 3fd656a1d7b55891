domain: app
descriptors:
  # Each address has a bucket of 20, which refills at 10 a second.
  - key: remote_address
    rate_limit:
      rate: 10/s
      burst: 20
