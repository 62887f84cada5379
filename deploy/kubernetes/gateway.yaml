# yaml-language-server: $schema=../../config/schemas/gateway.json
# Pods mount this directory at /app/deploy/kubernetes, so relative paths mean the same there and in a checkout.
listen: 0.0.0.0:8080  # For the kubelet's probes. The NetworkPolicy keeps other pods out.
# The pod's proxy and the ingress in front of it. Pods in these ranges can set their own source address, so
# narrow it to [loopback, INGRESS_CIDR] if the cluster runs untrusted workloads.
trusted_proxies: private_ranges
public_url: &public_url https://api.signalraven.ai/mcp

auth:  # `signalraven-gateway doctor --token -` prints the block that fits a real token.
  issuer: https://auth.signalraven.ai
  audiences: [*public_url, https://api.signalraven.ai]
  accept_empty_audience: true
  claims: {workspace: ext.workspace_id}
  scopes: {offline_access: true}
  # Hydra's admin API, which must stay private. Remove these three lines for another issuer.
  plain_http_hosts: [hydra-admin]
  introspection: {url: "http://hydra-admin:4445/admin/oauth2/introspect"}
  registrations: {type: hydra, url: "http://hydra-admin:4445", open: true}

upstream:
  base_url: http://127.0.0.1:3000
  timeout_seconds: 10
  credential: {type: same_resource}

# On an API that already has users, start with `report` to find the apps that need an approval.
rest: {mode: enforce, open_paths: []}

tools: ../../config/tools.yaml  # It is in the image, as the samples are.
samples: ../../sample_data
policy: policy.yaml

# These files are the keys of the Secret signalraven-gateway.
state: ${file:/run/secrets/gateway/GATEWAY_STATE}
admin:
  listen: 0.0.0.0:9090  # Metrics and the console. No Service exposes it.
  token: ${file:/run/secrets/gateway/GATEWAY_ADMIN_TOKEN}

drain_seconds: 6  # The pod's proxy takes requests for 5 s more, and asks the gateway about them.
