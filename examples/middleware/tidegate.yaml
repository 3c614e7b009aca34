# tidegate serve --config tidegate.yaml
rules:
  - {name: address, key: ip, limit: 1000/hour}
  - {name: customer, key: "header:X-Api-Key", limit: 100/hour}
