# Penstock in front of an app on port 3000.
# For a recipe, remove "#cdn " or "#cors " from the start of its lines, here and in traefik.yml.
http:
  routers:
    app:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      service: app
      middlewares:
        #cors - readable
        #cdn - only-the-address
        - penstock
    penstock:
      entryPoints: [penstock]
      rule: Path(`/check`)
      priority: 2000000000  # a router of yours that took the checks would turn the limits off
      service: penstock-or-allow
      observability: {accessLogs: false}  # or every request would be in the log twice

  middlewares:
    penstock:
      forwardAuth:
        address: http://127.0.0.1:4299/check  # to fail closed, use Penstock's own port, 4290
        maxResponseBodySize: 16384
        # These reach the app, not the client, whose own are removed. Some apps read _ as a hyphen.
        authResponseHeaders: [RateLimit, RateLimit-Policy, Penstock-Degraded, Penstock-Customer, Penstock_Customer]
        #cdn trustForwardHeader: true
    # A CDN passes on whatever else a client has put into X-Forwarded-*.
    only-the-address:
      headers:
        customRequestHeaders: {X-Forwarded-Method: "", X-Forwarded-Host: "", X-Forwarded-Uri: ""}
    # Lets a page on another origin read a refusal, and answers its preflights.
    readable:
      headers:
        accessControlAllowOriginList: ["https://app.example.com"]
        accessControlAllowMethods: [GET, POST, PUT, DELETE]
        accessControlAllowHeaders: [Authorization, Content-Type]
        accessControlExposeHeaders: [Retry-After, RateLimit, RateLimit-Policy]

  services:
    app:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:3000"}]
    penstock:
      loadBalancer:
        serversTransport: penstock
        servers: [{url: "http://127.0.0.1:4290"}]
    penstock-or-allow:
      failover:
        service: penstock
        fallback: ping@internal
        errors: {status: ["500-599"]}

  serversTransports:
    penstock:
      forwardingTimeouts:
        dialTimeout: 250ms
        responseHeaderTimeout: 2s  # longer than the longest wait in the rules
