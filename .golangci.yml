---
version: "2"

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, misspell, nilerr, testifylint, unconvert, unparam]
  settings:
    depguard:
      rules:
        pure:
          files: ["**/internal/inventory/**", "**/internal/pki/**", "**/internal/policy/**", "!$test"]
          list-mode: lax
          allow: [net/netip, clustercerts/internal/inventory, clustercerts/internal/pki]
          deny:
            - { pkg: os, desc: &pure "inventory, pki and policy decide from their arguments, and do no I/O" }
            - { pkg: io/ioutil, desc: *pure }
            - { pkg: log, desc: *pure }
            - { pkg: net/, desc: *pure }
            - { pkg: crypto/tls, desc: *pure }
            - { pkg: syscall, desc: *pure }
            - { pkg: golang.org/x/sys, desc: *pure }
            - { pkg: clustercerts/, desc: *pure }
        downward:
          files: ["**/internal/**"]
          deny:
            - { pkg: clustercerts/modules, desc: imports point from modules to internal }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]
