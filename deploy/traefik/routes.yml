http:
  middlewares:
    weir:
      forwardAuth:
        address: http://127.0.0.1:8090/
        # So that nothing a client says of itself gets through.
        trustForwardHeader: false
    # On the other instance, if one cannot be reached.
    again:
      retry: { attempts: 2 }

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
        servers:
          - url: http://127.0.0.1:8081
          - url: http://127.0.0.1:8082
