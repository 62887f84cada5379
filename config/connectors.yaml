# yaml-language-server: $schema=schemas/connectors.json
# Known products. A client is listed under one if it registered only that product's redirect URIs.
# This file grants nothing: `clients approve claude` copies the URIs into the policy.
# Vendors change their URIs, so compare these with the vendor's documentation before you approve.
version: 1
connectors:
  - id: claude
    name: Claude
    redirect_uris:
      - https://claude.ai/api/mcp/auth_callback
      - https://claude.com/api/mcp/auth_callback
  - id: chatgpt
    name: ChatGPT
    redirect_uris:
      - https://chatgpt.com/connector_platform_oauth_redirect
      - https://chatgpt.com/connector/oauth/*
      - https://platform.openai.com/apps-manage/oauth
  # The rest run on the user's machine, so their approval needs --native. Any port matches a loopback URI.
  - id: claude-code
    name: Claude Code
    redirect_uris: [http://localhost/callback]
  - id: codex
    name: Codex
    redirect_uris: [http://127.0.0.1/callback, http://127.0.0.1/callback/*]
  - id: cursor
    name: Cursor
    redirect_uris:
      - cursor://anysphere.cursor-mcp/oauth/callback
      - https://www.cursor.com/agents/mcp/oauth/callback
      - http://localhost/callback
  - id: vscode
    name: VS Code
    redirect_uris:
      - https://vscode.dev/redirect
      - https://insiders.vscode.dev/redirect
      - http://127.0.0.1/
