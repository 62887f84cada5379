# Needs Linux, two cores, nginx, wrk, Go, Rust and micromamba.
# For example: make bench PYTHONS="python3.11 python3.14" ARGS=--quick
bench: $(VENV)/.dev bench/node_modules/.installed tests/interop/node_modules/.installed .tools/bin/hydra .tools/bin/postgres \
		.tools/node26/bin/node .tools/bench/go-sdk .tools/bench/rust/release/rust-sdk
	@PATH="$(CURDIR)/.tools/node26/bin:$(CURDIR)/.tools/bin:$$PATH:/usr/sbin" $(BIN)/python -m bench --pythons $(or $(PYTHONS),$(PYTHON)) $(ARGS)

# The TypeScript peer is much faster on Node 26 than on older releases.
.tools/node26/bin/node:
	$(CONDA_FORGE) --prefix "$(CURDIR)/.tools/node26" nodejs=26

# The new JSON implementation reduces its CPU per call by a quarter on 5 rows, and by nearly half on 100.
.tools/bench/go-sdk: $(wildcard bench/peers/go/*)
	cd bench/peers/go && GOEXPERIMENT=jsonv2 go build -o "$(CURDIR)/$@" .

.tools/bench/rust/release/rust-sdk: bench/peers/rust/Cargo.toml bench/peers/rust/src/main.rs
	cargo build --quiet --release --manifest-path $< --target-dir .tools/bench/rust

# Needs Linux, nginx, openssl and valkey-server. ARGS="--calls 60000 --plant crossed" must fail a check.
soak: $(VENV)/.dev
	$(BIN)/python -m bench.soak.connections
	PATH="$(CURDIR)/.tools/bin:$$PATH:/usr/sbin" $(BIN)/python -m bench.soak.soak $(ARGS)

# Needs Linux, two cores and micromamba.
questions: $(VENV)/.runtime bench/questions/node_modules/.installed
	@PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/python -m bench.questions
