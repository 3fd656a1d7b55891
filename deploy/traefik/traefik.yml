# From this directory: traefik --configFile traefik.yml
entryPoints:
  web:
    address: :8000
    forwardedHeaders:
      # Behind a balancer, put its addresses here, and in weir.toml.
      trustedIPs: [192.0.2.254]
  # forwardAuth takes one address, so this spreads its calls over the instances. With a
  # Kubernetes Service or the like in front of them, it is not needed.
  weir:
    address: 127.0.0.1:8090
    forwardedHeaders:
      trustedIPs: [127.0.0.1]

providers:
  file:
    filename: routes.yml

global:
  checkNewVersion: false
