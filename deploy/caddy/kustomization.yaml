# The Caddyfile as a ConfigMap, for ../kubernetes. Its name ends in a hash, so a change replaces the pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - {name: signalraven-proxy, files: [Caddyfile]}
