# Traefik's static configuration. Run it beside traefik-dynamic.yml:
#     traefik --configFile=traefik.yml
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: ":8080"
    # Keeps routers that name no entry points off the one below. Set it on your other entry points too.
    asDefault: true
    # Behind a CDN, name its networks here and in Penstock's trusted_proxies.
    #cdn forwardedHeaders: {trustedIPs: [198.51.100.0/24]}
  # ForwardAuth cannot fail open, so checks pass through this entry point and a failover service.
  penstock:
    address: "127.0.0.1:4299"
    forwardedHeaders: {trustedIPs: [127.0.0.1/32]}

ping:
  manualRouting: true

providers:
  file:
    filename: traefik-dynamic.yml
