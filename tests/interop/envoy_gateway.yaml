# Envoy, set up towards the rate limit service as Envoy Gateway sets it up. The test fills in the capitals.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: PORT }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: http
                route_config:
                  virtual_hosts:
                    - name: shop
                      domains: ["*"]
                      rate_limits:
                        - actions:
                            - generic_key: { descriptor_key: ROUTE, descriptor_value: ROUTE }
                            - request_headers: { header_name: x-user, descriptor_key: HEADER }
                      routes:
                        - match: { prefix: / }
                          route: { cluster: app }
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: DOMAIN
                      timeout: 10s
                      failure_mode_deny: true
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: { cluster_name: ratelimit_cluster }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: APP } } }
    - name: ratelimit_cluster
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            tls_params: { tls_maximum_protocol_version: TLSv1_3 }
            tls_certificates:
              - certificate_chain: { filename: CERTIFICATES/cert.pem }
                private_key: { filename: CERTIFICATES/key.pem }
            validation_context:
              trusted_ca: { filename: CERTIFICATES/ca.pem }
      load_assignment:
        cluster_name: ratelimit_cluster
        endpoints:
          - lb_endpoints: [ENDPOINTS]
