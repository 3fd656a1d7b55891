# Each runbook_url is a path in the repository. In a release's copy it is a whole address.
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
          runbook_url: docs/guides/alerts.md#weirbreakeropen

      - alert: WeirDecidingByFallback
        expr: |
          sum by (job) (rate(weir_decisions_total{source="fallback"}[5m]))
            / sum by (job) (rate(weir_decisions_total[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of decisions are made without Redis."
          runbook_url: docs/guides/alerts.md#weirdecidingbyfallback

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
          runbook_url: docs/guides/alerts.md#weirredisslow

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
          runbook_url: docs/guides/alerts.md#weirdenialssurging

      - alert: WeirReloadFailed
        expr: max by (job) (weir_reload_failed) == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A changed config was refused, or needs a restart, so it is not all in force.
          runbook_url: docs/guides/alerts.md#weirreloadfailed

      # One instance is enough: it misses changes, and has no rules if it has just started.
      - alert: WeirRulesServerDown
        expr: count by (job) (weir_xds_connected == 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The rules server is out of reach of {{ $value }} of the instances. Any that starts now has no rules.
          runbook_url: docs/guides/alerts.md#weirrulesserverdown

      # Every gateway has this gauge, so it says which jobs had one in the last day.
      - alert: WeirGatewaysGone
        expr: |
          count by (job) (last_over_time(weir_reload_failed[1d]))
            unless count by (job) (weir_reload_failed)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No gateway of the job {{ $labels.job }} answers.
          runbook_url: docs/guides/alerts.md#weirgatewaysgone

      # A counter appears with its first count, which is no increase. Hence the second half.
      - alert: WeirRedisLostData
        expr: |
          count by (job) (
            increase(weir_redis_errors_total{kind="data_lost"}[15m]) > 0
              or (
                weir_redis_errors_total{kind="data_lost"}
                  unless last_over_time(weir_redis_errors_total{kind="data_lost"}[1h] offset 15m)
              )
          )
        labels:
          severity: warning
        annotations:
          summary: Redis has lost data. Counts that no instance remembered have started again.
          runbook_url: docs/guides/alerts.md#weirredislostdata

      - alert: WeirCostsUnread
        expr: |
          sum by (job, limit) (rate(weir_costs_unread_total[15m]))
            / sum by (job, limit) (rate(weir_decisions_total{outcome="allowed"}[15m])) > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests under {{ $labels.limit }} pay only their estimate."
          runbook_url: docs/guides/alerts.md#weircostsunread

      # A rotation of the secret is over sooner.
      - alert: WeirInstancesDisagree
        expr: sum by (job) (increase(weir_redis_errors_total{kind="mismatch"}[5m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Instances have different secrets or slots, so each group admits the whole quota.
          runbook_url: docs/guides/alerts.md#weirinstancesdisagree
