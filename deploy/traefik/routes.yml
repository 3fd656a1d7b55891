http:
  middlewares:
    weir:
      chain:
        middlewares: [forget, ask]
    # A balancer passes on what a client says of itself. Traefik then sets the first three anew.
    forget:
      headers:
        customRequestHeaders:
          X-Forwarded-Uri: ""
          X-Forwarded-Method: ""
          X-Forwarded-Host: ""
          # And whichever headers plan_from names.
          X-Plan: ""
    ask:
      forwardAuth:
        address: http://127.0.0.1:8090/
        # For X-Forwarded-For, which the entry point keeps only from a trusted balancer.
        trustForwardHeader: true
    # On the other instance, if one cannot be reached or does not answer. `status` needs Traefik 3.7.
    again:
      retry: { attempts: 2, status: ["502", "504"] }

  serversTransports:
    weir:
      # Keep these above any max_wait.
      forwardingTimeouts: { dialTimeout: 1s, responseHeaderTimeout: 1s }

  routers:
    app:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      middlewares: [weir]
      service: app
    weir:
      entryPoints: [weir]
      rule: PathPrefix(`/`)
      middlewares: [again]
      service: weir

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
    weir:
      loadBalancer:
        serversTransport: weir
        servers:
          - url: http://127.0.0.1:8081
          - url: http://127.0.0.1:8082
