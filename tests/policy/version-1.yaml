# Every key of format version 1. Never edit this file: each later release must read it, and decide the same.
version: 1
default: denied
api_keys: workspace_claim
approval_url: https://signalraven.example/developers
rate_limits: {live: 500/minute, sample: 100/hour}
clients:
  - id: connector
    name: Connector
    note: Reviewed
    state: approved
    machine: true
    rate_limits: {live: 5/second}
  - id_pattern: https://agents.example/*/client.json
    state: approved
    scopes: [read:signals]
  - claims: {ext.connector: pilot}
    state: approved
    workspaces: [ws_pilot]
    expires: 2027-06-30
    hide: [person.linkedinUrl]
  - {id: applicant, state: pending}
  - {id: scraper, state: denied}
tests:
  - {client: connector, machine: true, expect: live}
  - {client: https://agents.example/a/client.json, tool: get_signal, expect: live}
  - {client: https://agents.example/a/client.json, tool: get_icp, expect: denied}
  - {client: anyone, claims: {ext.connector: pilot}, workspace: ws_pilot, expect: live}
  - {client: anyone, claims: {ext.connector: pilot}, workspace: ws_other, expect: sample}
  - {client: applicant, expect: sample}
  - {client: scraper, machine: true, workspace: ws_pilot, expect: denied}
  - {client: key, machine: true, workspace: ws_pilot, expect: live}
  - {client: stranger, expect: denied}
