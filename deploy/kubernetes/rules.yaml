store: ${REDIS_URL}
watch: true
name_clients: true
envoy_config: envoy-limits.yaml
trusted_proxies: [10.0.0.0/8]  # the network of your proxies' pods
# For ingress-nginx, add these two:
#forwarded_headers: x-original
#refusal: {status: 403}
rules:
  - name: per-client
    limit: 600/min burst 100
