# The gateway, with the shipped config in /app. docs/compose.md says how to run it.
FROM python:3.14-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY config config
COPY sample_data sample_data
COPY gateway gateway
RUN python -m venv --without-pip /opt/gateway \
    && python -m pip --python /opt/gateway/bin/python install --no-cache-dir --constraint constraints.txt '.[otel,redis]'

FROM python:3.14-slim
COPY --from=build /opt/gateway /opt/gateway
ENV PATH=/opt/gateway/bin:$PATH \
    GATEWAY_LISTEN=0.0.0.0:8080 \
    GATEWAY_STATE=/var/lib/gateway/gateway.sqlite3
WORKDIR /app
# The gateway owns its state and nothing else, so it can change neither its code nor this config.
RUN signalraven-gateway init . && install -d -o 10001 -g 10001 /var/lib/gateway
VOLUME /var/lib/gateway
# The user is a number because Kubernetes cannot check runAsNonRoot against a name.
USER 10001:10001
EXPOSE 8080
# It asks /healthz and not /readyz, because a restart does not cure an issuer outage.
# It uses http.client because urllib would send the request through HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s CMD ["python", "-c", "import http.client, os; \
gateway = http.client.HTTPConnection('127.0.0.1', int(os.environ['GATEWAY_LISTEN'].rpartition(':')[2])); \
gateway.request('GET', '/healthz'); raise SystemExit(gateway.getresponse().status != 200)"]
ENTRYPOINT ["signalraven-gateway"]
CMD ["serve"]
