---
version: "2"

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocognit, gocritic, lll, misspell, nilerr, testifylint, unconvert, unparam]
  settings:
    gocognit:
      min-complexity: 25
    lll:
      line-length: 140
    depguard:
      rules:
        pure:
          files: ["**/internal/{inventory,pki,finding,state,plan,job,outcome,etcdpki,kubepki}/**", "!$test"]
          list-mode: lax
          allow:
            - net/netip
            - clustercerts/internal/finding
            - clustercerts/internal/inventory
            - clustercerts/internal/job
            - clustercerts/internal/outcome
            - clustercerts/internal/pki
            - clustercerts/internal/plan
            - clustercerts/internal/state
          deny:
            - { pkg: os, desc: &pure "these packages decide from their arguments, do no I/O, and know no other domain" }
            - { pkg: io/ioutil, desc: *pure }
            - { pkg: log, desc: *pure }
            - { pkg: net/, desc: *pure }
            - { pkg: crypto/tls, desc: *pure }
            - { pkg: syscall, desc: *pure }
            - { pkg: golang.org/x/sys, desc: *pure }
            - { pkg: clustercerts/, desc: *pure }
        values:
          files: ["**/internal/{inventory,pki,finding,state}/**", "!$test"]
          deny:
            - { pkg: clustercerts/internal/plan, desc: values do not depend on the rules that judge them }
        shared:
          files: ["**/internal/{host,signer,certstore,handshake,kubeconfig}/**", "!$test"]
          deny:
            - { pkg: clustercerts/internal/etcd, desc: &shared what both domains use knows neither of them }
            - { pkg: clustercerts/internal/kube$, desc: *shared }
            - { pkg: clustercerts/internal/kubepki, desc: *shared }
            - { pkg: clustercerts/internal/kubefiles, desc: *shared }
        downward:
          files: ["**/internal/**"]
          deny:
            - { pkg: clustercerts/modules, desc: imports point from modules to internal }
  exclusions:
    presets: [std-error-handling]
    rules:
      # A struct tag cannot be broken, and ours hold the modules' documentation.
      - { linters: [lll], source: '`\w+:"' }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
  uniq-by-line: false

formatters:
  enable: [gofmt]
