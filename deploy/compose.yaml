# The gateway, and a proxy that puts it and the guarded REST API on one origin: http://127.0.0.1:8000.
# Have whatever ends TLS on this host send everything there.
#
#   GATEWAY_API_URL=http://host.docker.internal:3000 docker compose -f deploy/compose.yaml up --build -d
name: signalraven-gateway

x-service: &service
  restart: unless-stopped
  extra_hosts: ["host.docker.internal:host-gateway"]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 35s  # Above drain_seconds (1), the longest call (25) and the last flushes (6).

services:
  gateway:
    <<: *service
    build: ..
    image: signalraven-gateway
    ports:
      - 127.0.0.1:8080:8080  # For a host that runs nginx.conf in place of the proxy below.
      # Metrics and the console. The ports are equal, so that the link from `clients console` works on the host.
      - 127.0.0.1:${GATEWAY_ADMIN_PORT:-9090}:${GATEWAY_ADMIN_PORT:-9090}
    environment:
      GATEWAY_API_URL: ${GATEWAY_API_URL:?set it to the address of the API as the container sees it}
      GATEWAY_TRUSTED_PROXIES: ${GATEWAY_TRUSTED_PROXIES:-private_ranges}  # Proxies connect from Docker's network.
      GATEWAY_ADMIN_LISTEN: 0.0.0.0:${GATEWAY_ADMIN_PORT:-9090}  # A published port cannot reach the container's loopback.
      # These are passed on if they are set. Otherwise gateway.yaml has the defaults.
      GATEWAY_PUBLIC_URL:
      GATEWAY_ISSUER:
      GATEWAY_HYDRA_ADMIN_URL:
      GATEWAY_PLAIN_HTTP_HOST:
      GATEWAY_API_AUDIENCE:
      GATEWAY_ADMIN_TOKEN:
      GATEWAY_WEBHOOK_URL:
      GATEWAY_WEBHOOK_SECRET:
      OTEL_EXPORTER_OTLP_ENDPOINT:
    volumes:
      # Directories, not files: a mounted file keeps its old contents once an editor renames a new one over it.
      - ${GATEWAY_SITE:-..}/config:/app/config:ro
      - ${GATEWAY_SITE:-..}/sample_data:/app/sample_data:ro
      - state:/var/lib/gateway  # Holds the blocks. `down --volumes` deletes them.
    tmpfs: [/tmp]

  proxy:
    <<: *service
    image: caddy:2.11.9-alpine  # GUARD_KEEPALIVE needs 2.11.5 or newer.
    user: "10002:10002"
    cap_add: [NET_BIND_SERVICE]  # The image's binary has it set, and does not start without it.
    ports:
      - 127.0.0.1:8000:8000
    environment:
      SITE_ADDRESS: ":8000"
      GATEWAY_ADDRESS: gateway:8080
      API_ADDRESS: ${GATEWAY_API_ORIGIN:-${GATEWAY_API_URL}}  # Set the first if the second has a path.
      TRUSTED_PROXIES: private_ranges  # Keeps the client address that the TLS terminator sends.
      GUARD_KEEPALIVE: 60s
    volumes:
      - ./caddy:/etc/caddy:ro
    tmpfs: ["/data:mode=1777"]

volumes:
  state:
