# Prometheus alerting rules. They expect each replica's admin listener to be scraped as the job
# signalraven-gateway. docs/runbook.md says what to do about each alert.
groups:
  - name: signalraven-gateway
    rules:
      - alert: GatewayDown
        expr: up{job="signalraven-gateway"} == 0 or absent(up{job="signalraven-gateway"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The gateway does not answer scrapes. While it is down, REST requests with a credential fail too.

      - alert: GatewayFilesRejected
        expr: gateway_files_rejected == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A saved file was rejected, so its changes are not in force and a restart would fail.
          description: The reload_rejected event, or `signalraven-gateway check`, names the line.

      - alert: GatewayPoliciesDiffer
        expr: count by (job) (count by (job, hash) (gateway_policy_info)) > 1
        for: 5m  # A ConfigMap takes a minute or two to reach every pod.
        labels: {severity: page}
        annotations:
          summary: Replicas serve different policies. gateway_policy_info shows each one's hash.

      - alert: GatewayAuditLogStalled
        expr: gateway_log_delay_seconds > 60
        labels: {severity: page}
        annotations:
          summary: Standard output takes no lines. They wait in memory until that is full.
          description: Fix the log collector or the disk before a restart, which would lose them.

      - alert: GatewayAuditLinesLost
        expr: >-
          increase(gateway_log_lines_dropped_total[10m]) > 0
          or increase(gateway_workers_replaced_total[10m]) > 0
        labels: {severity: page}
        annotations:
          summary: The audit log has a gap. See the events log_lines_dropped and worker_replaced.

      # The list names the outcomes that a caller can cause. Every other one is a failure.
      - alert: GatewayLiveCallsFailing
        expr: >-
          sum by (job) (rate(gateway_tool_calls_total{mode="live",
          outcome!~"ok|invalid_arguments|hidden_field|rate_limited|scope_withheld|cancelled|reply_too_large|not_found|api_refused|api_rate_limited"}[5m]))
          / sum by (job) (rate(gateway_tool_calls_total{mode="live"}[5m])) > 0.05
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 5% of live calls fail. The outcome label says how.

      # With little traffic the five-minute rate above is often empty, and would never stay high for long.
      - alert: GatewayLiveCallsAllFailing
        expr: >-
          sum by (job) (rate(gateway_tool_calls_total{mode="live",
          outcome!~"ok|invalid_arguments|hidden_field|rate_limited|scope_withheld|cancelled|reply_too_large|not_found|api_refused|api_rate_limited"}[15m]))
          / sum by (job) (rate(gateway_tool_calls_total{mode="live"}[15m])) > 0.9
        for: 15m
        labels: {severity: page}
        annotations:
          summary: Over 90% of live calls fail. The outcome label says how.

      # Some 4xx answers are normal. When a tool gets little else, its route or its permission has changed.
      - alert: GatewayApiRefusingCalls
        expr: >-
          (sum by (job, tool) (increase(gateway_tool_calls_total{mode="live", outcome=~"not_found|api_refused|api_rate_limited"}[15m])) > 2)
          / sum by (job, tool) (increase(gateway_tool_calls_total{mode="live", outcome=~"ok|not_found|api_refused|api_rate_limited"}[15m]))
          > 0.9
        for: 15m
        labels: {severity: page}
        annotations:
          summary: The API answers 4xx to over 90% of the calls of {{ $labels.tool }}.

      # missing_token and malformed are left out, because every sign-in and every scanner causes them.
      - record: job:gateway_refused_tokens:increase15m
        expr: >-
          sum by (job) (increase(gateway_refusals_total{
          reason=~"wrong_audience|wrong_issuer|unknown_key|bad_signature|expired|not_yet_valid|inactive|not_access_token|no_client_id|bound_token|insufficient_scope"}[15m]))

      # An expired token is how an idle client learns to refresh, so only many of those count.
      - alert: GatewayTokensRefused
        expr: >-
          (job:gateway_refused_tokens:increase15m > 30
          or sum by (job) (increase(gateway_refusals_total{reason=~"wrong_audience|wrong_issuer|unknown_key|not_access_token|no_client_id"}[15m])) > 2)
          unless 9 * sum by (job) (increase(gateway_tool_calls_total[15m])) > job:gateway_refused_tokens:increase15m
        for: 15m
        labels: {severity: page}
        annotations:
          summary: Over 90% of calls to /mcp are refused for their token. The reason label says why.

      # Only the issuer can make these tokens, so one kind of client is locked out even if the others work.
      - alert: GatewayIssuersTokensRefused
        expr: >-
          sum by (job, reason) (increase(gateway_refusals_total{
          reason=~"wrong_audience|not_yet_valid|no_client_id|bound_token"}[15m])) > 2
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Tokens from the issuer keep being refused as {{ $labels.reason }}.

      - alert: GatewayRestRequestsRefused
        expr: >-
          (sum by (job) (increase(gateway_rest_requests_total{enforced="true", outcome!~"ok|denied|rate_limited|malformed"}[15m])) > 30)
          / sum by (job) (increase(gateway_rest_requests_total{enforced="true", outcome!~"denied|rate_limited|malformed"}[15m]))
          > 0.9
        for: 15m
        labels: {severity: page}
        annotations:
          summary: The REST guard refuses over 90% of requests with a credential. The outcome label says why.

      - alert: GatewayRestGuardNotEnforced
        expr: sum by (job) (increase(gateway_rest_requests_total{enforced="false", mode=~"sample|denied"}[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: Clients without an approval reach the REST API, because rest.mode is report.

      - alert: GatewayIssuerUnavailable
        expr: >-
          sum by (job) (rate(gateway_refusals_total{reason="issuer_unavailable"}[5m])) > 0
          or sum by (job) (rate(gateway_rest_requests_total{outcome="issuer_unavailable"}[5m])) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Tokens cannot be checked, and callers get 503.

      - alert: GatewayApiSlow
        expr: histogram_quantile(0.95, sum by (job, le) (rate(gateway_api_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: One API call in twenty takes over 2.5 seconds.

      - alert: GatewayStateStoreFailing
        expr: rate(gateway_state_errors_total[5m]) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: New blocks do not spread, each process applies rate limits alone, and the queue is not updated.

      # increase() misses a tool's first mismatch, which creates the series. The second half catches that.
      - alert: GatewayCatalogDrift
        expr: >-
          sum by (job, tool) (increase(gateway_catalog_drift_total[1h]) > 0
          or (gateway_catalog_drift_total > 0 unless gateway_catalog_drift_total offset 1h))
        labels: {severity: ticket}
        annotations:
          summary: The API's rows for {{ $labels.tool }} no longer match the catalog.

      - alert: GatewayBlockUncommitted
        expr: max by (job) (gateway_uncommitted_blocks) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: A denial is only in the state store, and would be lost with it. Commit it to the policy.

      - alert: GatewayWebhookStuck
        expr: time() - min by (job, queue) (gateway_webhook_oldest_event_timestamp_seconds) > 3600
        labels: {severity: ticket}
        annotations:
          summary: A webhook event has been undelivered for {{ $value | humanizeDuration }}. It is dropped after 30 days.

      - alert: GatewayApplicantWaiting
        expr: time() - min by (job) (gateway_oldest_applicant_timestamp_seconds) > 3 * 86400
        labels: {severity: ticket}
        annotations:
          summary: A client that still calls has waited {{ $value | humanizeDuration }} for a decision.

      - alert: GatewayApprovalExpiring
        expr: min by (job) (gateway_next_approval_expiry_timestamp_seconds) - time() < 7 * 86400
        labels: {severity: ticket}
        annotations:
          summary: An approval expires in {{ $value | humanizeDuration }}. Its client will then get samples.
