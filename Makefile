.DEFAULT_GOAL := help
.PHONY: help tools build crds lint test demo sandbox

# Always the whole workspace: Cargo then picks the same features each time, and builds nothing twice.
WORKSPACE := --workspace --locked
BINARIES := $(or $(CARGO_TARGET_DIR),target)/debug

export PATH := $(CURDIR)/.tools/bin:$(PATH)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-8s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: ## Put etcd, Kubernetes' programs and helm into .tools/bin
	hack/tools.sh

# With the examples come the features of the dev-dependencies, so `make test` can reuse this build.
build: ## Build the controller and the sandbox, unoptimized
	cargo build $(WORKSPACE) --bins --examples

crds: ## Generate crds/ from the API types
	cargo run --locked -q -p mcm-api --example crdgen -- crds

lint: ## Check formatting, clippy, rustdoc and the shell scripts
	cargo fmt --all --check
	cargo clippy $(WORKSPACE) --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc $(WORKSPACE) --no-deps
	hack/tools.sh shellcheck
	.tools/bin/shellcheck hack/*.sh .ci/run

test: tools ## Run the unit tests, and the integration tests on a real control plane
	cargo test $(WORKSPACE)

demo: tools build ## Watch a Machine's life and a rolling update, in under a minute
	@$(BINARIES)/mcm-sandbox demo

sandbox: tools build ## Start a cluster, a simulated cloud and the controller to play with
	@$(BINARIES)/mcm-sandbox up
