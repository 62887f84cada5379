# yaml-language-server: $schema=schemas/gateway.json
# docs/reference/configuration.md explains every key. Paths are relative to this file.
# ${NAME} and ${NAME:-default} read the environment, and ${file:PATH} reads a secret from a file.
listen: ${GATEWAY_LISTEN:-127.0.0.1:8080}
# Whose X-Forwarded-For gives a request's source address: addresses, CIDR ranges, loopback or private_ranges.
# In the variable, separate several with spaces.
trusted_proxies: ${GATEWAY_TRUSTED_PROXIES:-loopback}
# What clients type in. Keep &public_url, which makes it the first audience too.
public_url: &public_url ${GATEWAY_PUBLIC_URL:-https://api.signalraven.ai/mcp}

auth:
  issuer: ${GATEWAY_ISSUER:-https://auth.signalraven.ai}
  # Check these against a real token: `signalraven-gateway doctor --token -` prints the block that fits it.
  audiences:
    - *public_url
    - ${GATEWAY_API_AUDIENCE:-https://api.signalraven.ai}  # The REST API's own.
  accept_empty_audience: true  # As Hydra's tokens have none. A foreign audience is still refused.
  claims:
    workspace: ext.workspace_id
  scopes: {offline_access: true}  # Without it Hydra issues no refresh token.
  # Hydra's admin API, which must stay private. For another issuer, change or remove these two lines.
  introspection: {url: "${GATEWAY_HYDRA_ADMIN_URL:-http://127.0.0.1:4445}/admin/oauth2/introspect"}
  registrations: {type: hydra, url: "${GATEWAY_HYDRA_ADMIN_URL:-http://127.0.0.1:4445}", open: true}
  plain_http_hosts: ${GATEWAY_PLAIN_HTTP_HOST:-localhost}  # Name the admin API's host here if it has no TLS.

upstream:
  base_url: ${GATEWAY_API_URL:-http://127.0.0.1:3000}
  timeout_seconds: 10
  credential: {type: same_resource}  # The API receives the caller's own token.

# The front proxy asks /forward-auth about each REST request. `report` audits in place of refusing.
rest:
  mode: enforce
  open_paths: []  # Routes that take the API's own credentials, such as /auth/*.

tools: tools.yaml  # [tools.yaml, tools-intelligence.yaml] adds reports, two of which spend credits.
policy: policy.yaml
connectors: connectors.yaml
samples: ../sample_data
state: ${GATEWAY_STATE:-../state/gateway.sqlite3}  # Or redis://..., for several replicas.

admin:
  listen: ${GATEWAY_ADMIN_LISTEN:-}  # For metrics. Keep it private. With a token, the default is 127.0.0.1:9090.
  token: ${GATEWAY_ADMIN_TOKEN:-}  # Adds the console there.
  # api_tokens: [{name: back-office, role: approver, token: "${file:back-office.token}"}]  # Adds the admin API.

# allowed_origins: [https://app.example]  # For browser clients.
# webhook: {url: "${GATEWAY_WEBHOOK_URL}"}  # Pending connectors, applications and decisions.
# workers: 1
