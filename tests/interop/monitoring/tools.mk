INTEROP_TOOLS += .tools/bin/prometheus .tools/bin/jaeger .tools/bin/jq

# conda-forge's package has no promtool. Debian 12's is only unpacked, since installing it would start a service.
.tools/bin/prometheus:
	rm -rf .tools/prometheus && mkdir -p .tools/prometheus $(@D)
	cd .tools/prometheus && apt-get download prometheus && dpkg -x prometheus_*.deb .
	ln -sf ../prometheus/usr/bin/promtool ../prometheus/usr/bin/prometheus $(@D)

# conda-forge's Jaeger is too old for OTLP. `go install` refuses a module with replace directives, so this
# builds it as a tool of an empty module.
.tools/bin/jaeger:
	rm -rf .tools/jaeger && mkdir -p .tools/jaeger $(@D)
	cd .tools/jaeger && go mod init tools \
		&& go get -tool github.com/jaegertracing/jaeger/cmd/all-in-one@v1.75.0 \
		&& CGO_ENABLED=0 go build -ldflags=-s -o ../bin/jaeger github.com/jaegertracing/jaeger/cmd/all-in-one

.tools/bin/jq:
	@mkdir -p $(@D)
	$(CONDA_FORGE) --prefix "$(CURDIR)/.tools/jq" jq
	ln -sf ../jq/bin/jq $@
