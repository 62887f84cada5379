apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: signalraven-api
spec:
  parentRefs:
    - {name: public}  # The cluster's Gateway, which ends TLS.
  hostnames: [api.signalraven.ai]
  rules:
    - backendRefs:
        - {name: signalraven-api, port: 3000}
      timeouts: {request: 60s}  # Keep it above upstream.timeout_seconds.
---
apiVersion: v1
kind: Service
metadata:
  name: signalraven-api
spec:
  selector: {app: signalraven-api}
  ports:
    - {name: api, port: 3000, targetPort: http}  # It leads to the pod's proxy, so every caller is guarded.
---
# Without this, other pods could reach the API's own port and go round the guard.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: signalraven-api
spec:
  podSelector:
    matchLabels: {app: signalraven-api}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
    - ports: [{port: admin}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}  # Where Prometheus runs.
