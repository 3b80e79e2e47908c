# `make run` and `make test` need only Go, a C compiler and, for vLLM, Python.

PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
SMOL   := HuggingFaceTB/SmolLM2-135M-Instruct
MODEL  ?= $(SMOL)
LISTEN ?= 127.0.0.1:8000
ARGS   ?= --max-model-len 2048 --enforce-eager

HOST_ARCH := $(shell go env GOHOSTARCH)
ARCH      := $(HOST_ARCH)

# Tools are kept outside the tree, so that a fresh clone finds them again.
TOOLS         ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/launcherd/tools
GOLANGCI_LINT := $(TOOLS)/golangci-lint-2.15.0/golangci-lint
GOVULNCHECK   := $(TOOLS)/govulncheck-1.11.0/govulncheck
PYTHON_LINT   := $(TOOLS)/python-lint
WEB_LINT      := $(TOOLS)/biome-2.6.12-typescript-7.1.2
PYTHON_CLIENT := $(TOOLS)/python-client
NFPM          := $(TOOLS)/nfpm-2.48.0/nfpm
OLD_GLIBC     := $(TOOLS)/glibc-2.28-$(ARCH)
APPTAINER     := $(TOOLS)/apptainer-1.4.5
BOX           := $(TOOLS)/box
DYNAMO        := $(TOOLS)/dynamo-1.6.1
BENCH_PEERS   := $(addprefix $(TOOLS)/,nginx/unpacked haproxy/unpacked vllm-router-0.1.17/installed sglang-router-0.3.2/installed)

# go-nvml's header marks much of itself as deprecated.
export CGO_CFLAGS := -O2 -g -Wno-deprecated-declarations
export VLLM_NO_USAGE_STATS := 1

RELEASE := $(patsubst v%,%,$(shell git describe --tags --match 'v*' --dirty 2>/dev/null))
LDFLAGS := $(if $(RELEASE),-X launcherd/internal/version.Number=$(RELEASE))

# What deb and dist make, and with which C compiler.
VERSION    := $(or $(RELEASE),$(shell sed -n 's/^var Number = "\(.*\)"/\1/p' internal/version/version.go))
MAINTAINER ?= The launcherd authors <launcherd@example.org>
DEB        := dist/launcherd_$(VERSION)_$(ARCH).deb
TARBALL    := dist/launcherd-$(VERSION)-linux-$(ARCH).tar.gz
MACHINE    := $(subst amd64,x86_64,$(subst arm64,aarch64,$(ARCH)))
CROSS      := $(filter-out $(HOST_ARCH),$(ARCH))
PACKAGING  := VERSION=$(VERSION) CC='$(if $(CROSS),$(MACHINE)-linux-gnu-gcc,$(CC))'
SYSROOT    := $(OLD_GLIBC)/$(MACHINE)-conda-linux-gnu/sysroot

.PHONY: build install uninstall deb dist compiler run demo test test-race lint vuln generate test-real test-real-vllm test-real-dynamo test-real-containers test-real-prometheus test-real-browser picture test-real-host test-deb test-dist test-long chaos bench bench-real runtime box clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

install: build
	install -D -t '$(DESTDIR)$(PREFIX)/bin' bin/launcherd bin/launcherctl

uninstall:
	rm -f '$(DESTDIR)$(PREFIX)/bin/launcherd' '$(DESTDIR)$(PREFIX)/bin/launcherctl'

# ARCH=amd64 or ARCH=arm64 builds for another machine.
deb: compiler $(NFPM)
	$(PACKAGING) MAINTAINER='$(MAINTAINER)' NFPM='$(NFPM)' packaging/deb/build.sh $(ARCH) $(DEB)

dist: compiler $(OLD_GLIBC)/ready
	$(PACKAGING) packaging/tarball.sh $(ARCH) $(TARBALL) '$(SYSROOT)'

compiler:
	$(if $(filter amd64 arm64,$(ARCH)),,$(error ARCH must be amd64 or arm64))
	$(if $(CROSS),@scripts/apt-install.sh gcc-$(subst _,-,$(MACHINE))-linux-gnu libc6-dev-$(ARCH)-cross)

run: runtime
	bin/launcherctl serve '$(MODEL)' --listen '$(LISTEN)' -- $(ARGS)

# Installs vLLM only where launcherd would find none.
runtime: build
	@scripts/find-vllm.sh >/dev/null || bin/launcherctl runtime install

demo: build
	scripts/demo.sh

# The end-to-end tests mostly wait, and the test cache cannot see the programs that they build.
# Vetting is left to lint, since on a first run it would go through every dependency.
test:
	go test -vet off -count 1 -parallel 8 ./...

# The longer simulations and the counts of memory skip themselves here.
test-race:
	go test -vet off -race -count 1 -parallel 4 -timeout 30m ./...

lint: $(GOLANGCI_LINT) $(PYTHON_LINT)/bin/mypy $(WEB_LINT)/ready
	@command -v shellcheck >/dev/null || scripts/apt-install.sh shellcheck
	go vet -tags real,long ./...
	$(GOLANGCI_LINT) run
	git ls-files -z '*.sh' .ci/run 'packaging/deb/p*' packaging/slurm | xargs -0 shellcheck
	git ls-files -z '*.py' | xargs -0 $(PYTHON_LINT)/bin/ruff check --no-cache
	git ls-files -z '*.py' ':!*/testdata/*' | xargs -0 $(PYTHON_LINT)/bin/mypy --strict --ignore-missing-imports --cache-dir /dev/null
	cd internal/statuspage && $(WEB_LINT)/node_modules/.bin/biome check --error-on-warnings && $(WEB_LINT)/node_modules/.bin/tsc --checkJs

# Its answer changes with the database, so it is not part of lint. VULNDB may name a copy, as file:///PATH.
vuln: $(GOVULNCHECK)
	$(GOVULNCHECK) $(if $(VULNDB),-db '$(VULNDB)') ./...

# Rewrites the references under docs/, and the list of exported names, from the code.
generate:
	go test -vet off -count 1 -run '^TestGenerated' $$(git grep -l '^func TestGenerated' -- '*_test.go' | xargs dirname | sed 's|^|./|') -update

test-real: test-real-browser test-real-vllm test-real-dynamo test-real-containers test-real-prometheus test-real-host test-deb test-dist
	$(MAKE) test-deb ARCH=$(filter-out $(ARCH),amd64 arm64)

# One package at a time, since each starts engines of several gigabytes.
test-real-vllm: runtime $(PYTHON_CLIENT)/bin/openai-installed
	LAUNCHERD_TEST_VLLM="$$(scripts/find-vllm.sh)" LAUNCHERD_TEST_PYTHON=$(PYTHON_CLIENT)/bin/python \
		go test -tags real -count 1 -p 1 -timeout 45m -v -run 'Real|VLLMKeeps' ./e2e ./internal/sim/server ./launcher/internal/preflight

# Network namespaces need root.
test-real-dynamo: $(DYNAMO)/mocker/ready $(TOOLS)/etcd-server/unpacked
	@scripts/apt-install.sh iproute2
	LAUNCHERD_TEST_DYNAMO=$(DYNAMO) LAUNCHERD_TEST_ETCD=$(TOOLS)/etcd-server/usr/bin/etcd \
		go test -vet off -tags real -count 1 -parallel 4 -timeout 30m -v -run '^TestDynamoMocker' ./e2e

test-real-containers: $(APPTAINER)/ready
	@scripts/apt-install.sh podman runc
	LAUNCHERD_TEST_APPTAINER='$(APPTAINER)' go test -vet off -tags real -count 1 -timeout 20m -v -run '^TestContainer' ./e2e

test-real-prometheus: $(TOOLS)/prometheus/unpacked
	LAUNCHERD_TEST_PROMETHEUS=$(TOOLS)/prometheus/usr/bin go test -vet off -tags real -count 1 -timeout 10m -v -run '^TestPrometheus' ./e2e

# SHOTS names a folder for screenshots.
test-real-browser:
	@scripts/apt-install.sh chromium fonts-inter
	LAUNCHERD_TEST_SHOTS='$(abspath $(SHOTS))' go test -vet off -tags real -count 1 -parallel 3 -v -run '^TestBrowser' ./e2e

# Takes the README's picture of the status page anew.
picture:
	@scripts/apt-install.sh chromium fonts-inter pngquant
	LAUNCHERD_TEST_PICTURE='$(CURDIR)/docs/status-page.png' go test -vet off -tags real -count 1 -run '^TestPicture$$' ./e2e
	pngquant --force --strip --nofs --speed 1 --ext .png docs/status-page.png

# RUN picks tests by name, and COUNT repeats them.
test-real-host: box build deb $(APPTAINER)/ready
	LAUNCHERD_TEST_APPTAINER='$(APPTAINER)' LAUNCHERD_TEST_BOX='$(BOX)' LAUNCHERD_TEST_DEB='$(CURDIR)/$(DEB)' \
		go test -vet off -tags real -count $(or $(COUNT),1) -parallel 2 -timeout 30m -v -run '$(RUN)' ./e2e/host

test-deb: deb
	@scripts/apt-install.sh lintian $(if $(CROSS),qemu-user)
	packaging/deb/check.sh $(DEB) $(if $(CROSS),qemu-$(MACHINE) -L /usr/$(MACHINE)-linux-gnu)

test-dist: dist
	packaging/check-tarball.sh $(TARBALL) '$(SYSROOT)'

test-long: runtime $(DYNAMO)/vllm/ready
	LAUNCHERD_TEST_VLLM="$$(scripts/find-vllm.sh)" LAUNCHERD_TEST_DYNAMO=$(DYNAMO) \
		go test -vet off -tags real,long -count 1 -timeout 1h -v -run '^TestLong' ./e2e
	go test -race -count 10 -parallel 8 -timeout 2h ./e2e
	scripts/fuzz.sh
	go run ./internal/bench batch-size

# SEED draws the faults. Filling the disk needs root, and is otherwise left out.
chaos:
	go test -vet off -count 1 -timeout 3h -v -run '^TestChaos$$' ./e2e -chaos.seed $(or $(SEED),1) -chaos.faults $(or $(FAULTS),1000)

# These two rewrite the figures of docs/performance.md. With BENCH, as in
# BENCH='gateways --scenarios small', the first runs only that and only prints.
bench: build $(BENCH_PEERS)
ifdef BENCH
	go run ./internal/bench --tools '$(TOOLS)' $(BENCH)
else
	go run ./internal/bench --page docs/performance.md gateways --tools '$(TOOLS)'
	go run ./internal/bench --page docs/performance.md scale
	go run ./internal/bench --page docs/performance.md simulated
	go run ./internal/bench --page docs/performance.md batch-speed
endif

bench-real: runtime
	go run ./internal/bench --page docs/performance.md real --vllm "$$(scripts/find-vllm.sh)"

# One root file system, in which the tests of e2e/host boot systemd and Slurm. It needs root.
box:
	@scripts/systemd-box.sh check '$(BOX)'
	@scripts/apt-install.sh debootstrap systemd-container
	@$(MAKE) --no-print-directory --silent '$(BOX)/ready'

clean:
	rm -rf bin dist

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

$(GOVULNCHECK):
	GOBIN=$(@D) go install golang.org/x/vuln/cmd/govulncheck@v1.11.0

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

$(OLD_GLIBC)/ready:
	@command -v micromamba >/dev/null || { echo 'This needs micromamba, to fetch glibc 2.28 from conda-forge.' >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge sysroot_linux-$(subst x86_,,$(MACHINE))=2.28
	touch $@

$(APPTAINER)/ready:
	micromamba create --quiet --yes --prefix $(@D) --channel conda-forge apptainer=1.4.5
	touch $@

$(BOX)/ready:
	scripts/systemd-box.sh build $(@D) acl munge slurmctld slurmd slurm-client
	touch $@

$(PYTHON_LINT)/bin/mypy:
	python3 -m venv $(PYTHON_LINT)
	$(PYTHON_LINT)/bin/pip install --quiet ruff==0.17.8 mypy==2.5.0

$(WEB_LINT)/ready:
	@command -v npm >/dev/null || scripts/apt-install.sh nodejs npm
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix $(@D) @biomejs/biome@2.6.12 typescript@7.1.2
	touch $@

$(PYTHON_CLIENT)/bin/openai-installed:
	python3 -m venv $(PYTHON_CLIENT)
	$(PYTHON_CLIENT)/bin/pip install --quiet openai==3.76.1
	touch $@

$(DYNAMO)/mocker/ready: e2e/testdata/dynamo/pins.txt
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-deps --no-compile --only-binary :all: --requirement $<
	$(@D)/bin/hf download --quiet $(SMOL) config.json generation_config.json tokenizer.json tokenizer_config.json --local-dir $(DYNAMO)/model
	touch $@

$(DYNAMO)/vllm/ready: e2e/testdata/dynamo/vllm-pins.txt $(DYNAMO)/mocker/ready
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet uv==0.13.15
	$(@D)/bin/uv pip install --quiet --system-certs --no-deps --python $(@D)/bin/python --requirement $<
	$(@D)/bin/hf download --quiet $(SMOL) model.safetensors --local-dir $(DYNAMO)/model
	touch $@

$(TOOLS)/%/unpacked:
	internal/bench/peers/unpack-deb.sh $* $(@D)
	touch $@

$(TOOLS)/%/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet $(subst router-,router==,$*)
	touch $@
