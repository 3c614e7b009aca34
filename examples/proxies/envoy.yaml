# envoy --config-path envoy.yaml
# Run tidegate with `proxy: envoy`.
static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site
                # Appends the client's address to X-Forwarded-For.
                use_remote_address: true
                http_filters:
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      status_on_error: {code: ServiceUnavailable}
                      # A rule may match on any header, or take its key from one.
                      allowed_headers:
                        patterns:
                          - safe_regex: {regex: ".+"}
                      http_service:
                        path_prefix: /check
                        server_uri:
                          uri: http://127.0.0.1:8429
                          cluster: tidegate
                          timeout: 5s
                        # For a leaky bucket to hold requests longer, raise both times.
                        authorization_request:
                          headers_to_add:
                            - {key: tidegate-longest-hold, value: 4s}
                        authorization_response:
                          allowed_client_headers_on_success:
                            patterns:
                              - prefix: ratelimit
                              - prefix: x-ratelimit-
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                # Your site.
                route_config:
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: application}

  clusters:
    - name: tidegate
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          # Shorter than the two minutes after which tidegate closes an idle connection.
          common_http_protocol_options: {idle_timeout: 90s}
          explicit_http_config: {http_protocol_options: {}}
      load_assignment:
        cluster_name: tidegate
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8429}
    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 3000}
