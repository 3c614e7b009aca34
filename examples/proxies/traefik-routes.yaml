http:
  middlewares:
    tidegate:
      forwardAuth:
        address: http://127.0.0.1:8429/check
        trustForwardHeader: false

  # Your site. List tidegate ahead of any middleware that changes the path.
  routers:
    site:
      rule: PathPrefix(`/`)
      middlewares: [tidegate]
      service: application

  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
