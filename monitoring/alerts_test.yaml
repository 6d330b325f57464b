# promtool test rules monitoring/alerts_test.yaml
# Each test has one series that must fire and one that must not.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'sluice_provider_failures_total{gen_ai_provider_name="openai", account="prod", cause="minute_limit"}', values: 0+5x30}
      - {series: 'sluice_provider_failures_total{gen_ai_provider_name="openai", account="lab", cause="bad_request"}', values: 0+5x30}
    promql_expr_test:
      - {expr: &firing 'count without (alertstate, severity) (ALERTS{alertstate="firing"})', eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SluiceProviderRateLimits", gen_ai_provider_name="openai", account="prod"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'sluice_requests_total{tenant="busy", decision="admitted"}', values: 0+60x30}
      - {series: 'sluice_requests_total{tenant="busy", decision="queue_timeout"}', values: 0+40x30}
      - {series: 'sluice_requests_total{tenant="quiet", decision="rejected_locally"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="SluiceRefusalSpike", tenant="busy"}', value: 1}]}

  - interval: 1m
    input_series:
      - {series: 'sluice_waiting_requests{class="agent"}', values: 0+5x30}
      - {series: 'sluice_waiting_requests{class="batch"}', values: 500-5x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="SluiceQueueGrowing", class="agent"}', value: 1}]}

  - interval: 1m
    input_series:
      - {series: 'gen_ai_client_token_usage_total{tenant="loop", gen_ai_token_type="input"}', values: 0+5000x120 650000+50000x40}
      - {series: 'gen_ai_client_token_usage_total{tenant="steady", gen_ai_token_type="input"}', values: 0+50000x161}
    promql_expr_test:
      - {expr: *firing, eval_time: 155m, exp_samples: [{labels: '{alertname="SluiceUnusualTokenPressure", tenant="loop"}', value: 1}]}

  - interval: 1m
    input_series:
      - {series: 'sluice_fleet_limit_usage_ratio{scope="tenant/a", limiter="usd_per_month"}', values: 0.95x10}
      - {series: 'sluice_fleet_limit_usage_ratio{scope="tenant/a", limiter="tpm"}', values: 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="SluiceBudgetNearlySpent", scope="tenant/a", limiter="usd_per_month"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'sluice_fleet_benched_keys{scope="account/openai/prod"}', values: 1x4 0x20}
      - {series: 'sluice_fleet_benched_keys{scope="account/openai/lab"}', values: 0x25}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="SluiceKeyBenched", scope="account/openai/prod"}', value: 1}]}
      - {expr: *firing, eval_time: 20m, exp_samples: []}

  - interval: 1m
    input_series:
      - {series: 'sluice_sidecar_connected{instance="cut-off"}', values: 1 0 0 0}
      - {series: 'sluice_sidecar_connected{instance="blip"}', values: 1 1 1 0}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="SluiceSidecarUnreachable", instance="cut-off"}', value: 1}]}

  - interval: 1m
    input_series:
      - {series: 'sluice_sidecar_store_failing{instance="a"}', values: 1x5}
      - {series: 'sluice_sidecar_store_failing{instance="b"}', values: 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="SluiceStoreFailing", instance="a"}', value: 1}]}
