# `penstock check` prints these rules in plain words, and docs/rules.md describes every field.
store: "memory:"
trusted_proxies: [127.0.0.0/8, "::1"]
unless:
  - {path: /healthz}
  - {method: OPTIONS, header: {Access-Control-Request-Method: "*"}}  # browsers' preflights
rules:
  - name: per-client
    limit: 100/min burst 20
    overrides:
      - {keys: [10.0.0.0/8], limit: unlimited}
  - name: login
    match: {method: POST, path: /login}
    limit: 5/min sliding-log ban 15min
  - name: api
    match: {host: api.example.com, path: /v1/*}
    key: header:X-Api-Key
    limit: [10/s, 10000/day fixed-window]
    wait: 500ms  # hold a request this long rather than refuse it
    overrides:
      - {name: pro, keys: [example-pro-key], limit: [100/s, 1000000/day fixed-window]}
  - name: stricter
    limit: 30/min
    shadow: true  # counted and reported, never enforced
  - name: emails
    key: caller  # for the API only
    limit: 50/day sliding-log
