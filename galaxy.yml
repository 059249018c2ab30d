---
namespace: clustercerts
name: kubespray
version: 1.0.0
readme: README.md
description: Takes over the certificates of a Kubespray cluster, changing only what is wrong and never costing quorum
authors:
  - The clustercerts authors
license:
  - Apache-2.0
tags:
  - infrastructure
  - security
  - kubernetes
# An install from git keeps the Go source and scripts/build.sh, because it builds the binaries on first use.
build_ignore:
  - .*
  - "*_test.go"
  - cert-audit
  - dist
  - internal/etcdtest
  - internal/moduletest
  - molecule
  - pyproject.toml
  - test
