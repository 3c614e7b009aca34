# Has Istio's ingress gateway ask about each client's address. It expects a Service "tidegate" in
# the namespace "default", whose port 8081 is named "grpc".
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata: {name: tidegate, namespace: istio-system}
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: site
            timeout: 1s
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  cluster_name: outbound|8081||tidegate.default.svc.cluster.local
                  authority: tidegate.default.svc.cluster.local
    - applyTo: VIRTUAL_HOST
      match: {context: GATEWAY}
      patch:
        operation: MERGE
        value:
          rate_limits:
            - actions: [remote_address: {}]
