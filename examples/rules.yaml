# `penstock check` prints these rules in plain words, and docs/rules.md describes every field.
store: "memory:"  # leave this out to keep the counts in a file, or write ${REDIS_URL}
name_clients: true  # `penstock top` may show addresses, also if the store is a file or Redis
trusted_proxies: [127.0.0.0/8, "::1"]
# client_header: CF-Connecting-IP  # behind a CDN, whose networks then belong in trusted_proxies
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
    ignore_case: true  # Ann@example.com and ann@example.com share a count
    limit: 50/day sliding-log
