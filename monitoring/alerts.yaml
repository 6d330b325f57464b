# Prometheus rules for Sluice. They read Envoy's /stats/prometheus and the sidecar's /metrics.
groups:
  - name: sluice
    rules:
      - alert: SluiceProviderRateLimits
        expr: >-
          sum by (gen_ai_provider_name, account)
            (rate(sluice_provider_failures_total{cause=~"minute_limit|daily_limit"}[5m])) * 60 > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gen_ai_provider_name }}/{{ $labels.account }} answers 429 more than once a minute"
          description: The policy's limit is above the provider's, or something else uses this account.

      - alert: SluiceRefusalSpike
        expr: >-
          sum by (tenant) (rate(sluice_requests_total{decision=~"rejected_locally|queue_timeout"}[5m]))
            / sum by (tenant) (rate(sluice_requests_total[5m])) > 0.2
          and sum by (tenant) (rate(sluice_requests_total[5m])) * 60 > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sluice refuses {{ $value | humanizePercentage }} of the requests of {{ $labels.tenant }}
          description: The dashboard's Refusals page names the limit.

      - alert: SluiceQueueGrowing
        expr: >-
          sum by (class) (sluice_waiting_requests) > 20
          and sum by (class) (deriv(sluice_waiting_requests[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The queue of the class {{ $labels.class }} keeps growing
          description: Requests arrive faster than quota comes back. The dashboard's Providers page names the bottleneck.

      - record: tenant:gen_ai_client_token_usage:rate10m
        expr: sum by (tenant) (rate(gen_ai_client_token_usage_total{gen_ai_token_type=~"input|output"}[10m]))

      - alert: SluiceUnusualTokenPressure
        expr: >-
          tenant:gen_ai_client_token_usage:rate10m * 60 > 10000
          and tenant:gen_ai_client_token_usage:rate10m
            > 5 * avg_over_time(tenant:gen_ai_client_token_usage:rate10m[1d] offset 1h)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.tenant }} uses over five times its usual tokens"
          description: It may be a loop or a leaked key. `sluice pause tenant NAME` stops it.

      - alert: SluiceBudgetNearlySpent
        expr: max by (scope, limiter) (sluice_fleet_limit_usage_ratio{limiter=~"rpd|tpd|.*_per_(day|month)"}) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.scope }} has used {{ $value | humanizePercentage }} of its {{ $labels.limiter }}"
          description: Requests are refused once it is spent.

      # A key is tried again after 5 minutes, and is off the bench until that call fails.
      - alert: SluiceKeyBenched
        expr: max by (scope) (max_over_time(sluice_fleet_benched_keys[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The provider refused a key of {{ $labels.scope }}
          description: "`sluice status` names its variable. Replace the key."

      - alert: SluiceSidecarUnreachable
        expr: sluice_sidecar_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the sidecar"
          description: It does what the policy's `sidecar.when_down` says, and hears of no new pause or limit.

      - alert: SluiceStoreFailing
        expr: sluice_sidecar_store_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The sidecar {{ $labels.instance }} cannot use its store
          description: Counts and changes since the failure are lost if the sidecar stops.
