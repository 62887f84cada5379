# yaml-language-server: $schema=schemas/policy.json
# Who gets live data. A saved change applies within a second; docs/reference/policy.md explains every key.
version: 1
default: pending  # A client with no entry gets samples. To refuse it, write `denied` here and in the last test.
api_keys: workspace_claim  # A machine token that names a workspace is that workspace's own key.
rate_limits: {live: 600/minute, sample: 120/minute}  # For each client and subject.

# Run `signalraven-gateway clients approve claude`, or write entries like those below.
# Before you write or uncomment the first one, remove the [].
clients: []
  # - connector: claude
  #   name: Claude
  #   redirect_uris: [https://claude.ai/api/mcp/auth_callback]  # Covers every user's registration.
  #   state: approved
  # - connector: chatgpt
  #   redirect_uris:
  #     - https://chatgpt.com/connector_platform_oauth_redirect
  #     - https://chatgpt.com/connector/oauth/*
  #   name: ChatGPT
  #   state: approved
  #   scopes: [read:signals]
  # - claims: {ext.connector: acme}  # Needs a token hook that sets the claim.
  #   state: approved
  #   workspaces: [ws_pilot]
  #   expires: 2027-06-30
  #   hide: [person.linkedinUrl]
  # - {id: scraper, state: denied}
  # - {connector: claude, state: denied, only_for: {workspaces: [ws_birch]}}

# Run at every load. If one fails, the file is rejected.
tests:
  - {client: a-client-nobody-has-approved, expect: sample}
