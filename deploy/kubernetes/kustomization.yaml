# The gateway and its proxy as sidecars in the API's pod: `kubectl apply -k deploy/kubernetes`.
# It needs Kubernetes 1.30 or newer. docs/kubernetes.md says what to replace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [deployment.yaml, network.yaml, ../caddy]

images:
  - {name: signalraven-api, newName: registry.example/signalraven-api, newTag: 1.0.0}
  - {name: signalraven-gateway, newName: registry.example/signalraven-gateway, newTag: 1.0.0}

configMapGenerator:
  - name: signalraven-gateway
    files: [gateway.yaml, policy.yaml]
    # Running pods reload a ConfigMap that keeps its name. With a hash, each approval would restart the API.
    options: {disableNameSuffixHash: true}
