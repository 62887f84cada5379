apiVersion: apps/v1
kind: Deployment
metadata:
  name: signalraven-api
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}  # A gateway that cannot start stalls the rollout, and the old pods stay.
  selector:
    matchLabels: {app: signalraven-api}
  template:
    metadata:
      labels: {app: signalraven-api}
      annotations:
        kubectl.kubernetes.io/default-container: gateway
    spec:
      # The gateway needs drain_seconds (6), the longest call (25), and the flush of its traces (1) and log (5).
      # The API needs its preStop (16) and then its own shutdown.
      terminationGracePeriodSeconds: 45
      containers:
        - name: api
          image: signalraven-api
          ports:
            - {name: api, containerPort: 3000}
          readinessProbe:
            tcpSocket: {port: api}
          lifecycle:
            preStop:
              sleep: {seconds: 16}  # drain_seconds and one API timeout, so that it outlives the last MCP call.

        # Not a native sidecar: that would hold up the API's start, and be stopped only after the API is gone.
        - name: gateway
          image: signalraven-gateway
          args: [serve, --config, deploy/kubernetes/gateway.yaml]
          ports:
            - {name: mcp, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: mcp}
            periodSeconds: 1
            failureThreshold: 60
          # A new pod takes no requests until it can check tokens and has read the blocks.
          # After that it stays ready even if the issuer or the store fails.
          readinessProbe:
            httpGet: {path: /readyz, port: mcp}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: mcp}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:  # Whole directories, because a subPath mount never updates.
            - {name: gateway-config, mountPath: /app/deploy/kubernetes, readOnly: true}
            - {name: gateway-secrets, mountPath: /run/secrets/gateway, readOnly: true}
            - {name: gateway-tmp, mountPath: /tmp}  # By its lock files a restarted gateway knows that the last one ended.

        # The pod's only public port. With the REST guard here, it holds behind any Gateway or Ingress.
        - name: proxy
          image: caddy:2.11.9-alpine  # GUARD_KEEPALIVE needs 2.11.5 or newer.
          env:
            - {name: SITE_ADDRESS, value: ":8000"}
            - {name: TRUSTED_PROXIES, value: private_ranges}  # Keeps the client address that the ingress sends.
            - {name: GUARD_KEEPALIVE, value: 60s}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            tcpSocket: {port: http}
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # The cluster keeps sending requests for a moment after a pod starts to stop.
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10002
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            # The image's binary has this capability set on it, and does not start without it.
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: proxy-config, mountPath: /etc/caddy, readOnly: true}
            - {name: proxy-data, mountPath: /data}
      volumes:
        - {name: gateway-config, configMap: {name: signalraven-gateway}}
        - {name: gateway-secrets, secret: {secretName: signalraven-gateway}}
        - {name: gateway-tmp, emptyDir: {medium: Memory}}
        - {name: proxy-config, configMap: {name: signalraven-proxy}}
        - {name: proxy-data, emptyDir: {}}
