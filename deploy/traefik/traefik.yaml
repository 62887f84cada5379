# Traefik's static configuration: `traefik --configFile traefik.yaml`. The routes are in routes.yaml.
global: {checkNewVersion: false, sendAnonymousUsage: false}

entryPoints:
  websecure:
    address: ":443"
    asDefault: true  # So that no other router appears on the entry point below.
  # Traefik's rules cannot search a query, but they can search the X-Forwarded-Uri that forwardAuth sends.
  # So forwardAuth asks this entry point, which asks the gateway about every request that has a credential.
  guard:
    address: 127.0.0.1:8081
    # X-Forwarded-For already ends in the address of Traefik's peer, so this hop adds nothing to it.
    forwardedHeaders: {trustedIPs: [127.0.0.1], notAppendXForwardedFor: true}

ping: {entryPoint: guard, manualRouting: true}

providers:
  file: {filename: /etc/traefik/routes.yaml}
