# Alerts for nginx, the server and Python applications alike. List this under rule_files.
groups:
  - name: tidegate
    rules:
      - alert: TidegateStoreIsDown
        expr: tidegate_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store, so on_failure decides."

      - alert: TidegateIsEvicting
        expr: increase(tidegate_store_evictions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.instance }} is full and is forgetting usage. Raise max_memory."

      # More than one denial a second, and over five times the rate of the hour before.
      - alert: TidegateDenialsHaveJumped
        expr: >
          sum by (rule) (rate(tidegate_decisions_total{outcome="denied"}[5m])) > 1
          unless
          sum by (rule) (rate(tidegate_decisions_total{outcome="denied"}[5m]))
            <= 5 * sum by (rule) (rate(tidegate_decisions_total{outcome="denied"}[1h] offset 15m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The rule {{ $labels.rule }} is denying far more than usual. See `tidegate top`."
