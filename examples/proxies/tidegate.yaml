# tidegate serve --config tidegate.yaml
listen: 127.0.0.1:8429
proxy: nginx # or caddy, traefik, envoy
rules:
  - name: login
    match: {method: POST, path: /login}
    key: ip
    limit: 5/15min rolling_window

  - name: api
    match: {path: /api/*}
    key: header:X-Api-Key
    limit: 10/second; 1000/hour
    overrides: {partner-key: 100/second}

  # A client can make up a new API key for each request, but not a new address.
  - name: anyone
    key: ip
    limit: 200/second
