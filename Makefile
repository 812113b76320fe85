.DEFAULT_GOAL := help
.PHONY: help tools build crds docs lint semver lint-aws audit test package image test-aws lint-bridge test-bridge-library test-bridge test-vms test-install test-upstream test-autoscaler demo sandbox release simulate replay soak bench bench-autoscaler

# Always the whole workspace: Cargo then picks the same features each time, and builds nothing twice.
WORKSPACE := --workspace --locked
BINARIES := $(or $(CARGO_TARGET_DIR),target)/debug
OPTIMIZED := $(or $(CARGO_TARGET_DIR),target)/release
ARCHIVES := $(or $(CARGO_TARGET_DIR),target)/images
BRIDGES := azure vsphere ironcore-metal
IMAGES := machine-controller-manager mcm-autoscaler mcm-provider-aws $(addprefix mcm-bridge-,$(BRIDGES))
CHART := charts/machine-controller-manager
RELEASE := 917585d
VERSION = $(shell sed -n 's/^appVersion: "\?\([^"]*\)"\?/\1/p' $(CHART)/Chart.yaml)
AWS := --manifest-path crates/mcm-provider-aws/Cargo.toml

export PATH := $(CURDIR)/.tools/bin:$(PATH)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-19s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: ## Put etcd, Kubernetes' programs, helm, promtool and lua into .tools/bin
	hack/tools.sh

# With the examples come the features of the dev-dependencies, so `make test` can reuse this build.
build: ## Build the controller and the sandbox, unoptimized
	cargo build $(WORKSPACE) --bins --examples

crds: ## Generate crds/ and the chart's copy from the API types
	cargo run --locked -q -p mcm-api --example crdgen -- crds
	cp crds/*.yaml $(CHART)/files/crds/

docs: ## Generate docs/configuration.md from the flags
	REWRITE_DOCS=1 cargo test $(WORKSPACE) --test cluster install::configuration

lint: ## Check formatting, clippy, the layers, rustdoc, scripts, Python, the release workflow, dependencies, the chart and its alerts
	cargo fmt --all --check
	cargo clippy $(WORKSPACE) --all-targets -- -D warnings
	cargo run --locked -q --package mcm-layers
	RUSTDOCFLAGS='-D warnings' cargo doc $(WORKSPACE) --no-deps
	hack/tools.sh actionlint shellcheck cargo-deny helm promtool
	.tools/bin/actionlint .github/workflows/*.yaml
	hack/release/test.sh
	hack/lint-python.sh
	.tools/bin/shellcheck hack/*.sh hack/release/*.sh .ci/run hack/guest/*.sh hack/guest/root/init hack/guest/root/usr/local/bin/*
	.tools/bin/cargo-deny --locked check licenses bans sources
	.tools/bin/helm lint --strict --quiet $(CHART) --set provider.builtIn=true
	.tools/bin/helm lint --strict --quiet $(CHART) --values $(CHART)/tests/everything.yaml --set autoscaler.enabled=true
	.tools/bin/promtool check rules $(CHART)/files/alerts.yaml
	.tools/bin/promtool test rules $(CHART)/tests/alerts.yaml

semver: ## Check that code written against the last release still compiles
	hack/semver.sh $(RELEASE)

# Clippy runs inside a build. `cargo clippy` would compile AWS's SDK a second time, in a form that the tests cannot use.
lint-aws: ## Check the AWS provider's formatting, clippy and dependencies
	cargo fmt $(AWS) --check
	RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings \
		cargo build $(AWS) --locked --all-targets --target-dir $(or $(CARGO_TARGET_DIR),target)
	hack/tools.sh cargo-deny
	.tools/bin/cargo-deny $(AWS) --locked check --config deny.toml licenses bans sources

audit: ## Check the dependencies against RustSec's advisories, which needs the network
	hack/tools.sh cargo-deny
	.tools/bin/cargo-deny --locked check advisories
	.tools/bin/cargo-deny $(AWS) --locked check --config deny.toml advisories

test: tools ## Run the unit tests, and the integration tests on a real control plane
	cargo test $(WORKSPACE)

package: ## Package the library crates, and build each from its package
	cargo package --locked --allow-dirty $(ARGS) $(addprefix --package mcm-,api client core provider provider-http controller)

test-aws: ## Test the AWS provider against an emulator; its SDK takes minutes to compile
	hack/test-aws.sh

# CI leaves out the clouds' modules, whose SDKs take minutes to compile. `make test-bridge` checks them.
lint-bridge: ## Check the formatting of all Go code, and the bridge's library with go vet and staticcheck
	hack/tools.sh go gofmt staticcheck
	! .tools/bin/gofmt -l bridge | grep .
	cd bridge && go vet ./... && staticcheck ./...

test-bridge-library: ## Test the bridge's library, with the race detector
	hack/tools.sh go
	cd bridge && CGO_ENABLED=1 CC=cc go test -race ./...

test-bridge: tools build $(addprefix fake-,$(BRIDGES)) ## Run each Go provider against a fake of its cloud, under the real controller
	BRIDGES=$(abspath $(OPTIMIZED)) cargo test $(WORKSPACE) --test cluster -- --ignored $(subst -,_,$(addprefix bridge::,$(BRIDGES)))

fake-%: export CGO_ENABLED := 0
fake-%: release-mcm-bridge-%
	hack/tools.sh staticcheck
	cd bridge/$* && export GOFLAGS="$$(go env GOFLAGS) -trimpath" && go vet ./... && staticcheck ./... && go test ./... \
		&& go build -o $(abspath $(OPTIMIZED))/fake-$* ./fake

test-vms: ## Test the QEMU provider with real VMs and kubelets, without root or KVM
	hack/test-vms.sh

test-install: image-machine-controller-manager ## Run the image under a real kubelet: install, fail over, upgrade and uninstall
	hack/test-install.sh $(ARCHIVES)/machine-controller-manager.tar $(RELEASE)

# Cargo runs a test in its crate's folder.
test-upstream: tools ## Move a pool between upstream and this controller; docs/testing.md says what it needs
	$(foreach name,UPSTREAM_MANAGER UPSTREAM_MACHINE_CONTROLLER UPSTREAM_CRDS,$(if $($(name)),$(name)='$(abspath $($(name)))')) \
		cargo test $(WORKSPACE) --test cluster -- --ignored upstream::

test-autoscaler: tools build ## Scale pools with the standard autoscaler; CLUSTER_AUTOSCALER is the path of its binary
	$(if $(CLUSTER_AUTOSCALER),CLUSTER_AUTOSCALER='$(abspath $(CLUSTER_AUTOSCALER))') \
		cargo test $(WORKSPACE) --test cluster -- --ignored autoscaler::standard::

demo: tools build ## Watch a Machine's life and a rolling update, in under a minute
	@$(BINARIES)/mcm-sandbox demo

sandbox: tools build ## Start a cluster, a simulated cloud and the controller to play with; ARGS=--help lists faults to rehearse
	@$(BINARIES)/mcm-sandbox up $(ARGS)

# Each program takes minutes to link, so the targets below build only their own.
release: ## Build the controller, optimized
	cargo build $(WORKSPACE) --release --bin machine-controller-manager

release-%:
	cargo build $(WORKSPACE) --release --bin $*

release-mcm-bridge-%:
	hack/tools.sh go
	cd bridge/$* && CGO_ENABLED=0 go build -trimpath -o $(abspath $(OPTIMIZED))/mcm-bridge-$* \
		-ldflags '-s -w -X machine-controller-manager/bridge.version=$(VERSION)' .

release-mcm-provider-aws:
	cargo build $(AWS) --locked --release --target-dir $(or $(CARGO_TARGET_DIR),target)

image: $(addprefix image-,$(IMAGES)) ## Build an OCI archive of each binary, without a container engine; IMAGES=NAME picks one

image-%: release-%
	hack/image.sh $(OPTIMIZED)/$* $(ARCHIVES)/$*.tar

simulate: ## Walk every crash point and run 10,000 seeds; ARGS='--from N --seeds N' picks others
	cargo run --locked --profile simulate --package mcm-simulation -- run $(ARGS)

replay: build ## Print the trace of one simulated run, such as RUN='seed 7'
	@$(BINARIES)/mcm-simulation $(RUN)

soak: tools release release-mcm-sandbox ## Roll 100 Machines for ten minutes while the controllers and the control plane keep failing
	@$(OPTIMIZED)/mcm-sandbox soak $(ARGS)

bench: tools release release-mcm-sandbox ## Measure 1,000 Machines with 10,000 pods; ARGS=--help lists the options
	@$(OPTIMIZED)/mcm-sandbox bench $(ARGS)

bench-autoscaler: tools release-mcm-autoscaler ## Time the autoscaler's calls with 5,000 Machines
	MCM_AUTOSCALER=$(abspath $(OPTIMIZED))/mcm-autoscaler \
		cargo test $(WORKSPACE) --test cluster -- --ignored --nocapture autoscaler::scale::
