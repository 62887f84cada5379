INTEROP_TOOLS += .tools/bin/kube-apiserver .tools/httproutes.yaml

.tools/bin/kube-apiserver:
	@mkdir -p $(@D)
	$(CONDA_FORGE) --prefix "$(CURDIR)/.tools/kubernetes" kubernetes-server kubernetes-client etcd
	ln -sf ../kubernetes/bin/etcd ../kubernetes/bin/kubectl ../kubernetes/bin/kube-apiserver $(@D)

.tools/httproutes.yaml:
	@mkdir -p $(@D)
	go mod download sigs.k8s.io/gateway-api@v1.4.0
	install -m 644 "$$(go env GOMODCACHE)/sigs.k8s.io/gateway-api@v1.4.0/config/crd/standard/gateway.networking.k8s.io_httproutes.yaml" $@
