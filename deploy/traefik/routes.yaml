# The gateway and the REST API on one origin, with the REST guard. It needs the entry points in traefik.yaml.
http:
  routers:
    # Clients find the issuer through the two well-known paths, bare or with /mcp appended.
    gateway:
      rule: >-
        Host(`api.signalraven.ai`) && (Path(`/mcp`) || PathPrefix(`/mcp/`)
        || PathPrefix(`/.well-known/oauth-protected-resource`)
        || PathPrefix(`/.well-known/oauth-authorization-server`))
      service: gateway
      tls: {}

    # Everything else is the API's, so the gateway's /forward-auth, /healthz and /readyz stay private.
    api:
      rule: Host(`api.signalraven.ai`)
      middlewares: [rest-guard]
      service: api
      tls: {}

    guard-credential:
      entryPoints: [guard]
      rule: Path(`/forward-auth`)
      middlewares: [refusal-cors]
      service: gateway

    # Requests with no credential do not depend on the gateway, so they work while it is down.
    # A query may hold a token if it mentions access_token, or if a parameter's name is percent-encoded.
    guard-anonymous:
      entryPoints: [guard]
      rule: >-
        Path(`/forward-auth`) && !HeaderRegexp(`Authorization`, `.*`)
        && !HeaderRegexp(`X-Forwarded-Uri`, `(?i)\?(.*access[^a-z0-9]*token|(.*[?&;])?[^?&;=]*%)`)
      service: ping@internal  # It answers 200.

  middlewares:
    rest-guard:
      forwardAuth:
        address: http://127.0.0.1:8081/forward-auth
        trustForwardHeader: false
        maxResponseBodySize: 65536
    # Every origin may read a refusal. This covers Traefik's own 502 while the gateway is down.
    refusal-cors:
      headers:
        accessControlAllowOriginListRegex: [.+]
        accessControlAllowCredentials: true
        accessControlExposeHeaders: [WWW-Authenticate, Retry-After, X-Request-Id]

  services:
    gateway:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:8080"}]
        serversTransport: gateway
    api:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:3000"}]

  serversTransports:
    gateway:
      forwardingTimeouts:
        # Below the gateway's 75 s. Otherwise it may close a connection just as a call is sent on it.
        idleConnTimeout: 60s
        responseHeaderTimeout: 60s  # Keep it above upstream.timeout_seconds.

tls:
  certificates:
    - {certFile: /etc/ssl/signalraven/fullchain.pem, keyFile: /etc/ssl/signalraven/privkey.pem}
