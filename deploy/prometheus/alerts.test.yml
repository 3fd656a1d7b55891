rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a breaker that stays open fires once for the fleet, and a blip does not
    interval: 1m
    input_series:
      - series: weir_breaker_open{job="weir", instance="a", node="r1:6379"}
        values: 0 1 0 0 1 1 1 0
      - series: weir_breaker_open{job="weir", instance="b", node="r1:6379"}
        values: 0 0 0 0 1 1 1 0
      - series: weir_breaker_open{job="weir", instance="a", node="r2:6379"}
        values: 0+0x7
    alert_rule_test:
      - { eval_time: 2m, alertname: WeirBreakerOpen }
      - eval_time: 5m
        alertname: WeirBreakerOpen
        exp_alerts:
          - exp_labels: { job: weir, node: "r1:6379", severity: critical }
            exp_annotations:
              summary: Redis node r1:6379 is not deciding, so its keys are limited by each instance alone.
              runbook_url: docs/guides/alerts.md#weirbreakeropen
      - { eval_time: 7m, alertname: WeirBreakerOpen }

  - name: a quarter by fallback fires, and a trickle does not
    interval: 1m
    input_series:
      - series: weir_decisions_total{job="weir", limit="api", outcome="allowed", source="redis"}
        values: 0+3000x40
      - series: weir_decisions_total{job="weir", limit="api", outcome="allowed", source="fallback"}
        values: 0+3x19 1000+1000x20
    alert_rule_test:
      - { eval_time: 19m, alertname: WeirDecidingByFallback }
      - eval_time: 35m
        alertname: WeirDecidingByFallback
        exp_alerts:
          - exp_labels: { job: weir, severity: warning }
            exp_annotations:
              summary: 25% of decisions are made without Redis.
              runbook_url: docs/guides/alerts.md#weirdecidingbyfallback

  - name: half of the calls slow fires, and all quick does not
    interval: 1m
    input_series:
      - series: weir_redis_call_duration_seconds_count{job="weir"}
        values: 0+1000x40
      - series: weir_redis_call_duration_seconds_bucket{job="weir", le="0.025"}
        values: 0+1000x19 19500+500x20
    alert_rule_test:
      - { eval_time: 19m, alertname: WeirRedisSlow }
      - eval_time: 38m
        alertname: WeirRedisSlow
        exp_alerts:
          - exp_labels: { job: weir, severity: warning }
            exp_annotations:
              summary: 50% of Redis calls take more than 25 ms.
              runbook_url: docs/guides/alerts.md#weirredisslow

  - name: first denials in a surge fire, and a limit that always denies much does not
    interval: 1m
    input_series:
      - series: weir_decisions_total{job="weir", limit="api", outcome="allowed", source="redis"}
        values: 0+600x120
      - series: weir_decisions_total{job="weir", limit="api", outcome="denied", source="cache"}
        values: _x100 0+600x20
      - series: weir_decisions_total{job="weir", limit="scrapers", outcome="allowed", source="redis"}
        values: 0+600x120
      - series: weir_decisions_total{job="weir", limit="scrapers", outcome="denied", source="cache"}
        values: 0+6000x120
    alert_rule_test:
      - { eval_time: 99m, alertname: WeirDenialsSurging }
      - eval_time: 112m
        alertname: WeirDenialsSurging
        exp_alerts:
          - exp_labels: { job: weir, limit: api, severity: warning }
            exp_annotations:
              summary: The limit api denies 50% of its requests.
              runbook_url: docs/guides/alerts.md#weirdenialssurging

  - name: a failed reload fires until one works, and a slip that is mended at once does not
    interval: 1m
    input_series:
      - series: weir_reload_failed{job="weir", instance="a"}
        values: 0 1 0 0 1 1 1 1 0 0
    alert_rule_test:
      - { eval_time: 3m, alertname: WeirReloadFailed }
      - eval_time: 7m
        alertname: WeirReloadFailed
        exp_alerts:
          - exp_labels: { job: weir, severity: warning }
            exp_annotations:
              summary: A changed config was refused, or needs a restart, so it is not all in force.
              runbook_url: docs/guides/alerts.md#weirreloadfailed
      - { eval_time: 9m, alertname: WeirReloadFailed }

  - name: an instance that stays without its rules server fires, and a restart of the server does not
    interval: 1m
    input_series:
      - series: weir_xds_connected{job="weir", instance="a"}
        values: 1 0 0 1 1 0+0x6 1
      - series: weir_xds_connected{job="weir", instance="b"}
        values: 1 0 0 1+0x9
    alert_rule_test:
      - { eval_time: 2m, alertname: WeirRulesServerDown }
      - { eval_time: 9m, alertname: WeirRulesServerDown }
      - eval_time: 10m
        alertname: WeirRulesServerDown
        exp_alerts:
          - exp_labels: { job: weir, severity: warning }
            exp_annotations:
              summary: The rules server is out of reach of 1 of the instances. Any that starts now has no rules.
              runbook_url: docs/guides/alerts.md#weirrulesserverdown
      - { eval_time: 12m, alertname: WeirRulesServerDown }

  - name: the last gateway of a job to die fires, and the first does not
    interval: 1m
    input_series:
      - series: weir_reload_failed{job="weir", instance="a"}
        values: 0 0 stale
      - series: weir_reload_failed{job="weir", instance="b"}
        values: 0+0x9 stale
    alert_rule_test:
      - { eval_time: 8m, alertname: WeirGatewaysGone }
      - eval_time: 12m
        alertname: WeirGatewaysGone
        exp_alerts:
          - exp_labels: { job: weir, severity: critical }
            exp_annotations:
              summary: No gateway of the job weir answers.
              runbook_url: docs/guides/alerts.md#weirgatewaysgone

  - name: the first loss of data fires, and so does a later one
    interval: 1m
    input_series:
      - series: weir_redis_errors_total{job="weir", instance="a", kind="data_lost"}
        values: _x5 1+0x40 2+0x10
    alert_rule_test:
      - { eval_time: 4m, alertname: WeirRedisLostData }
      - eval_time: 6m
        alertname: WeirRedisLostData
        exp_alerts:
          - exp_labels: { job: weir, severity: warning }
            exp_annotations:
              summary: Redis has lost data. Counts that no instance remembered have started again.
              runbook_url: docs/guides/alerts.md#weirredislostdata
      - { eval_time: 30m, alertname: WeirRedisLostData }
      - eval_time: 50m
        alertname: WeirRedisLostData
        exp_alerts:
          - exp_labels: { job: weir, severity: warning }
            exp_annotations:
              summary: Redis has lost data. Counts that no instance remembered have started again.
              runbook_url: docs/guides/alerts.md#weirredislostdata

  - name: a limit whose costs go unread fires, and the odd error page does not
    interval: 1m
    input_series:
      - series: weir_decisions_total{job="weir", limit="tokens", outcome="allowed", source="redis"}
        values: 0+100x80
      - series: weir_costs_unread_total{job="weir", limit="tokens", reason="missing"}
        values: 0+1x39 40+50x40
    alert_rule_test:
      - { eval_time: 39m, alertname: WeirCostsUnread }
      - eval_time: 75m
        alertname: WeirCostsUnread
        exp_alerts:
          - exp_labels: { job: weir, limit: tokens, severity: warning }
            exp_annotations:
              summary: 50% of the requests under tokens pay only their estimate.
              runbook_url: docs/guides/alerts.md#weircostsunread

  - name: a lasting mismatch fires, and a rotation does not
    interval: 1m
    input_series:
      - series: weir_redis_errors_total{job="weir", instance="a", kind="mismatch"}
        values: 0+30x10 300+0x29 300+30x40
    alert_rule_test:
      - { eval_time: 35m, alertname: WeirInstancesDisagree }
      - eval_time: 75m
        alertname: WeirInstancesDisagree
        exp_alerts:
          - exp_labels: { job: weir, severity: warning }
            exp_annotations:
              summary: Instances have different secrets or slots, so each group admits the whole quota.
              runbook_url: docs/guides/alerts.md#weirinstancesdisagree
