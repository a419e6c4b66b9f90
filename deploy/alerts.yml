# Alerts for Prometheus. Add this file to its rule_files, and scrape the API port of each server.
# docs/on-call.md says what to do about each.
#
# The fleet_ metrics cover all that share a server's store, nginx and apps included. Every server on
# one store reports the same figures, so these rules take their maximum. Give each store its own job.
groups:
  - name: penstock
    rules:
      - alert: PenstockStoreDegraded
        expr: |
          max by (job) (penstock_store_problem{cause!="full"}) == 1
          or max by (job) (increase(penstock_fleet_degraded_decisions_total[2m])) > 0
          or max by (job) (increase(penstock_fleet_failed_checks_total[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Limits are not being enforced exactly.
          description: /healthz and the log of each node name the cause.

      - alert: PenstockTableTooSmall
        expr: max by (job) (max_over_time(penstock_store_problem{cause="full"}[5m])) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The store is evicting keys, or declining bans or leases.
          description: Give the store a greater size.

      - alert: PenstockReloadFailed
        expr: |
          max by (job) (increase(penstock_reloads_total{result="failed"}[15m])) > 0
          or max by (job) (increase(penstock_fleet_failed_reloads_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: New rules were refused, so the old ones are still in force.
          description: The log has the file and line. So does penstock check.

      - alert: PenstockProxyNotTrusted
        expr: |
          max by (job) (rate(penstock_ignored_forwarding_total[5m])) > 0.1
          or max by (job) (rate(penstock_fleet_ignored_forwarding_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A proxy's X-Forwarded-For is ignored, so all its clients count as one.
          description: The log has its address. Add that to trusted_proxies.

      - alert: PenstockRefusalsJumped
        expr: |
          max by (job, rule) (rate(penstock_fleet_decisions_total{verdict="deny", shadow="false"}[5m])) > 1
          unless max by (job, rule) (rate(penstock_fleet_decisions_total{verdict="deny", shadow="false"}[5m]))
            < 5 * max by (job, rule) (rate(penstock_fleet_decisions_total{verdict="deny", shadow="false"}[1h] offset 15m))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rule {{ $labels.rule }} refuses five times as much as it did before.
          description: penstock top shows who is being refused.

      - alert: PenstockBackendOverloaded
        expr: max by (job, rule) (max_over_time(penstock_fleet_auto_limiting{shadow="false"}[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rule {{ $labels.rule }} keeps having to cap the requests to its backend.
          description: penstock top shows the cap, the latency and who is being shed.

      - alert: PenstockWebhookFailing
        expr: max by (job) (penstock_webhook_problem) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Events are not reaching the webhook, and each is tried for a day.
          description: /healthz and the log name the cause.
