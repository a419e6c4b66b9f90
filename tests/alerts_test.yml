# For `promtool test rules`. Each alert fires for the job that has its cause, and not for the other.
rule_files: [../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'penstock_store_problem{job="down", cause="unavailable"}', values: 1x30}
      - {series: 'penstock_store_problem{job="small", cause="full"}', values: 1x30}
      - {series: 'penstock_store_problem{job="blip", cause="unavailable"}', values: 0x18 1 1 0x10}
      - {series: 'penstock_store_problem{job="blip", cause="full"}', values: 0x17 1 0x10}
      - {series: 'penstock_fleet_degraded_decisions_total{job="app"}', values: 0+60x30}
      - {series: 'penstock_fleet_degraded_decisions_total{job="well"}', values: 7x30}
      - {series: 'penstock_reloads_total{job="typo", result="failed"}', values: 0x10 1x20}
      - {series: 'penstock_reloads_total{job="well", result="ok"}', values: 0+1x30}
      - {series: 'penstock_fleet_ignored_forwarding_total{job="proxy"}', values: 0+600x30}
      - {series: 'penstock_ignored_forwarding_total{job="well"}', values: 0+1x30}
    alert_rule_test:
      - alertname: PenstockStoreDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: down, severity: critical}
            exp_annotations:
              summary: Limits are not being enforced exactly.
              description: /healthz and the log of each node name the cause.
          - exp_labels: {job: app, severity: critical}
            exp_annotations:
              summary: Limits are not being enforced exactly.
              description: /healthz and the log of each node name the cause.
      - alertname: PenstockTableTooSmall
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: small, severity: warning}
            exp_annotations:
              summary: The store is evicting keys, or declining bans or leases.
              description: Give the store a greater size.
      - alertname: PenstockReloadFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: typo, severity: warning}
            exp_annotations:
              summary: New rules were refused, so the old ones are still in force.
              description: The log has the file and line. So does penstock check.
      - alertname: PenstockProxyNotTrusted
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: proxy, severity: warning}
            exp_annotations:
              summary: A proxy's X-Forwarded-For is ignored, so all its clients count as one.
              description: The log has its address. Add that to trusted_proxies.

  - interval: 1m
    input_series:
      - series: 'penstock_fleet_decisions_total{job="j", rule="jumps", verdict="deny", shadow="false"}'
        values: 0+60x80 4800+6000x20
      - series: 'penstock_fleet_decisions_total{job="j", rule="new", verdict="deny", shadow="false"}'
        values: _x80 0+6000x20
      - series: 'penstock_fleet_decisions_total{job="j", rule="always", verdict="deny", shadow="false"}'
        values: 0+6000x100
      - series: 'penstock_fleet_decisions_total{job="j", rule="few", verdict="deny", shadow="false"}'
        values: 0x80 0+30x20
      - series: 'penstock_fleet_decisions_total{job="j", rule="trial", verdict="deny", shadow="true"}'
        values: 0x80 0+6000x20
    alert_rule_test:
      - alertname: PenstockRefusalsJumped
        eval_time: 92m
        exp_alerts:
          - exp_labels: {job: j, rule: jumps, severity: warning}
            exp_annotations:
              summary: Rule jumps refuses five times as much as it did before.
              description: penstock top shows who is being refused.
          - exp_labels: {job: j, rule: new, severity: warning}
            exp_annotations:
              summary: Rule new refuses five times as much as it did before.
              description: penstock top shows who is being refused.

  - interval: 1m
    input_series:
      - series: 'penstock_fleet_auto_limiting{job="j", rule="lasting", shadow="false"}'
        values: 0x5 1x20
      - series: 'penstock_fleet_auto_limiting{job="j", rule="brief", shadow="false"}'
        values: 0x15 1x3 0x10
      - series: 'penstock_fleet_auto_limiting{job="j", rule="trial", shadow="true"}'
        values: 1x25
    alert_rule_test:
      - alertname: PenstockBackendOverloaded
        eval_time: 19m
        exp_alerts:
          - exp_labels: {job: j, rule: lasting, severity: warning}
            exp_annotations:
              summary: Rule lasting keeps having to cap the requests to its backend.
              description: penstock top shows the cap, the latency and who is being shed.

  - interval: 1m
    input_series:
      - series: 'penstock_webhook_problem{job="lasting"}'
        values: 1x20
      - series: 'penstock_webhook_problem{job="brief"}'
        values: 0x10 1x5
    alert_rule_test:
      - alertname: PenstockWebhookFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: lasting, severity: warning}
            exp_annotations:
              summary: Events are not reaching the webhook, and each is tried for a day.
              description: /healthz and the log name the cause.
