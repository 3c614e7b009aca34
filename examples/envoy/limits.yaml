# tidegate serve --envoy-config limits.yaml
domain: site
descriptors:
  - key: remote_address
    rate_limit: {unit: minute, requests_per_unit: 100}
  - key: path
    value: /login
    descriptors:
      - key: remote_address
        rate_limit: {rule: 5/15min rolling_window; ban 1h}
