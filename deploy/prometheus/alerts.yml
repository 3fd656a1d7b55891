groups:
  - name: weir
    rules:
      - alert: WeirBreakerOpen
        expr: max by (job, node) (weir_breaker_open) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Redis node {{ $labels.node }} is not deciding, so its keys are limited by each instance alone.
          runbook: docs/operations.md#weirbreakeropen

      - alert: WeirDecidingByFallback
        expr: |
          sum by (job) (rate(weir_decisions_total{source="fallback"}[5m]))
            / sum by (job) (rate(weir_decisions_total[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of decisions are made without Redis."
          runbook: docs/operations.md#weirdecidingbyfallback

      # The share of calls over 25 ms: half of the default timeout.
      - alert: WeirRedisSlow
        expr: |
          1 - sum by (job) (rate(weir_redis_call_duration_seconds_bucket{le="0.025"}[5m]))
            / sum by (job) (rate(weir_redis_call_duration_seconds_count[5m])) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of Redis calls take more than 25 ms."
          runbook: docs/operations.md#weirredisslow

      # Over a tenth of a limit's requests and one a second, and three times the hour before.
      - alert: WeirDenialsSurging
        expr: |
          (
            sum by (job, limit) (rate(weir_decisions_total{outcome="denied"}[5m]))
              / sum by (job, limit) (rate(weir_decisions_total[5m])) > 0.1
            and sum by (job, limit) (rate(weir_decisions_total{outcome="denied"}[5m])) > 1
          )
          unless
            sum by (job, limit) (rate(weir_decisions_total{outcome="denied"}[5m]))
              < 3 * sum by (job, limit) (rate(weir_decisions_total{outcome="denied"}[1h] offset 15m))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The limit {{ $labels.limit }} denies {{ $value | humanizePercentage }} of its requests.
          runbook: docs/operations.md#weirdenialssurging

      - alert: WeirReloadFailed
        expr: max by (job) (weir_reload_failed) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A changed config was refused, or needs a restart, so it is not all in force.
          runbook: docs/operations.md#weirreloadfailed
