# Real libraries, installed apart from the project's own environment and checked against the spec.

GO ?= go
ADAPTERS := conformance/adapters/peers
GO_MODULE := github.com/eapache/go-resiliency
GO_PINNED := $(shell sed -n 's|^require $(GO_MODULE) v||p' $(ADAPTERS)/go.mod)
# Debian's copy serves if it is the pinned version. `make peers GO_COPY=` uses the module proxy.
GO_COPY ?= $(shell dpkg-query -W -f '$${Version}' golang-gopkg-eapache-go-resiliency.v1-dev \
	2>/dev/null | grep -q '^$(GO_PINNED)-' && echo /usr/share/gocode/src/$(GO_MODULE))

.PHONY: peers

peers: .peers/go-adapter $(ADAPTERS)/node_modules/.installed .peers/python-installed .venv/installed ## check real libraries, and rewrite docs/libraries.md
	$(BIN)/python -m tools.peers

.peers/python-installed: $(ADAPTERS)/requirements.txt pyproject.toml
	$(PYTHON) -m venv .peers/venv
	.peers/venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e . -r $<
	@touch $@

$(ADAPTERS)/node_modules/.installed: $(ADAPTERS)/package.json
	@command -v npm >/dev/null || { echo "make peers needs Node.js and npm on PATH" >&2; exit 1; }
	cd $(ADAPTERS) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	@touch $@

# Built in a copy, so that go.sum and the path of a local module stay out of the repository.
.peers/go-adapter: $(ADAPTERS)/go.mod $(wildcard $(ADAPTERS)/*.go)
	@$(GO) -C $(ADAPTERS) list testing/synctest >/dev/null || { echo "make peers needs Go 1.25 \
	or later: put it on PATH, or run make peers GO=/absolute/path/to/go" >&2; exit 1; }
	rm -rf .peers/go && mkdir -p .peers/go && cp $^ .peers/go
	$(if $(GO_COPY),cp -RL $(GO_COPY) .peers/go/copy \
		&& echo 'module $(GO_MODULE)' > .peers/go/copy/go.mod \
		&& $(GO) -C .peers/go mod edit -replace $(GO_MODULE)=./copy)
	$(GO) -C .peers/go test -c -mod=mod -o ../go-adapter
