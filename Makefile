# docs/development/testing.md describes the test targets; scripts/tool.sh pins the tools they fetch.
export ANSIBLE_CORE ?= 2.17
ARCHES ?= amd64 arm64

ANSIBLE = $$(scripts/tool.sh ansible/$(ANSIBLE_CORE))/bin
DEV = $$(scripts/tool.sh dev)/bin
# Installing uses the Ansible that runs your Kubespray, if it is on the PATH.
INSTALL = "$$(command -v ansible-playbook || echo $(ANSIBLE)/ansible-playbook)" -i localhost, -c local \
	playbooks/install.yml -e '{"kubespray_dir": "$(if $(KUBESPRAY_DIR),$(CHECKOUT),$(if $(INVENTORY),,$(CHECKOUT)))"}' \
	-e '{"kubespray_inventory": "$(INVENTORY)"}'
CHECKOUT = $(or $(shell cd "$(patsubst ~/%,$(HOME)/%,$(or $(KUBESPRAY_DIR),/dev/null))" 2>/dev/null && pwd), \
	$(error KUBESPRAY_DIR must name your Kubespray checkout: make $@ KUBESPRAY_DIR=../kubespray))

.PHONY: build dist native generate install uninstall demo tools lint test test-all test-go test-python test-newest test-molecule test-kubespray test-cluster bench
.NOTPARALLEL:

build:
	ARCHES="$(ARCHES)" scripts/build.sh

dist: build
	@"$(ANSIBLE)/python" scripts/dist.py dist

native:
	@ARCHES=native scripts/build.sh

generate:
	go test ./modules -run TestGenerated -update

install: build
	@$(INSTALL) -e state=present

uninstall:
	@$(INSTALL) -e state=absent

demo: native
	@for name in etcd/3.5 writer; do scripts/tool.sh $$name >/dev/null || exit; done
	@bin=$(ANSIBLE) && PATH="$$PATH:$$bin" "$$bin/python" test/demo.py

tools:
	@for name in dev ansible/$(ANSIBLE_CORE) etcd/3.5 $(if $(SHORT),,etcd/3.6) writer promtool; do scripts/tool.sh $$name >/dev/null || exit; done

# SHORT reaches the prerequisites.
test: SHORT = 1
test: lint test-go test-python test-molecule
	@printf '\n*** NOT RUN: the slow tests and the other versions of etcd and kubeadm. `make test-all` runs them.\n\n'

test-all: lint test-go test-python test-molecule

lint: native
	scripts/lint.sh

# Many tests wait for an election or a lease, so more run at once than there are cores.
test-go: tools
	go test -p 4 -timeout 30m $(if $(SHORT),-short) ./...

test-python: native tools
	"$(DEV)/pytest" --ignore test/kubespray --ignore test/cluster --numprocesses 3 --dist loadgroup --durations 10 \
		$(if $(SHORT),-m "not slow") $(PYTEST_ARGS)

test-newest:
	$(MAKE) test-python ANSIBLE_CORE=2.20 SHORT= PYTEST_ARGS="-m core $(PYTEST_ARGS)"

test-molecule: native tools
	scripts/molecule.sh

test-kubespray: native tools
	KUBESPRAY_DIR="$(CHECKOUT)" REQUIRE_HOSTS=1 "$(DEV)/pytest" --verbose test/kubespray $(PYTEST_ARGS)

test-cluster: native tools
	KUBESPRAY_DIR="$(CHECKOUT)" REQUIRE_HOSTS=1 "$(DEV)/pytest" --verbose --exitfirst --durations=0 test/cluster $(PYTEST_ARGS)

bench: native tools
	@cd test && KUBESPRAY_DIR="$(if $(KUBESPRAY_DIR),$(CHECKOUT))" "$$(../scripts/tool.sh dev)/bin/python" -m bench $(BENCH_ARGS)
