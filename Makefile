# docs/testing.md describes the test targets; scripts/tool.sh pins the tools they fetch.
export ANSIBLE_CORE ?= 2.17
ARCHES ?= amd64 arm64

.PHONY: build native tools

build:
	ARCHES="$(ARCHES)" scripts/build.sh

native:
	@ARCHES=native scripts/build.sh

tools:
	@for name in dev ansible/$(ANSIBLE_CORE) etcd/3.4 etcd/3.5 etcd/3.6 etcd/3.7; do scripts/tool.sh $$name || exit; done

