INTEROP_TOOLS += .tools/bin/valkey-server
