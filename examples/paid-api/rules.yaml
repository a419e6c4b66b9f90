# An API that is sold by the month. docs/sell-an-api.md builds such a file step by step.
store: ${REDIS_URL}
watch: true
name_clients: true
unless: {path: /healthz}
customers: {file: customers.csv, by: bearer}
refusal:
  content_type: application/json
  body: '{"error": {"code": "{rule}", "retry_after": {retry_after}}}'
rules:
  - name: per-client
    limit: 50/s burst 100
  - name: quota
    match: {path: /v1/*}
    key: customer:id
    if_missing: deny
    limit: 1000/month
    plan: customer:plan
    billing_day: customer:billing_day
    overrides:
      - {name: pro, limit: 1000000/month, overage: allow}
    cost: [{match: {path: /v1/images}, cost: 10}, {cost: 1}]
    refund_on: [5xx]
    meter: true
    alert_at: [80%, 100%]
  - name: tokens
    match: {path: /v1/chat}
    key: customer:org
    limit: 90000/min
    cost: 500  # taken before the request
    final_cost: header:X-Tokens-Used  # and corrected after it
  - name: streams
    match: {path: /v1/chat}
    key: customer:id
    limit: 3 concurrent
    wait: 1s
  - name: login
    match: {method: POST, path: /login}
    limit: 5/min sliding-log ban 15min
    refund_on: [2xx, 3xx]
    on_error: deny
  - name: scanners
    unless: {path: /v1/*}
    limit: 20/min ban 1h
    count_on: [404]
    hidden: true
tests:
  - request: {method: POST, path: /login, ip: 192.0.2.1}
    response: {status: 401}
    repeat: 6
    expect: {status: 429, rule: login}
