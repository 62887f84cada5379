# yaml-language-server: $schema=../../config/schemas/policy.json
# Who gets live data. docs/reference/policy.md explains every key.
version: 1
default: pending
api_keys: workspace_claim

clients: []

tests:
  - {client: a-client-nobody-has-approved, tool: list_signals, expect: sample}
