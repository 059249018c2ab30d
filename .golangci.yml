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
        # These are the rows of the table in docs/development/architecture.md.
        apply:
          files: ["**/internal/{etcd/apply,kube/apply,kube/atrest,kube/roll}/**", "!$test"]
          deny:
            - &timer { pkg: clustercerts/internal/timer, desc: &down imports point down the table }
            - &audit { pkg: clustercerts/internal/audit, desc: *down }
            - &retired { pkg: clustercerts/internal/retired, desc: *down }
            - &purge { pkg: clustercerts/internal/purge, desc: *down }
        live:
          files: ["**/internal/{etcd/live,kube/live,observe}/**", "!$test"]
          deny:
            - *timer
            - *audit
            - *retired
            - *purge
            - { pkg: clustercerts/internal/etcd/apply, desc: *down }
            - { pkg: clustercerts/internal/kube/apply, desc: *down }
            - { pkg: clustercerts/internal/kube/atrest, desc: *down }
            - { pkg: clustercerts/internal/kube/roll, desc: *down }
        shared:
          files: ["**/internal/{files,signer,report/history,handshake,kubeconfig,service,ansible}/**", "!$test"]
          deny:
            - *timer
            - *audit
            - *retired
            - *purge
            - { pkg: clustercerts/internal/etcd/, desc: &shared what both domains use knows neither of them }
            - { pkg: clustercerts/internal/kube/, desc: *shared }
            - { pkg: clustercerts/internal/observe, desc: *shared }
        pure:
          files: ["**/internal/{etcd/plan,kube/plan,job,rules,report/outcome,state,finding,inventory,pki,encryption,lenient,release}/**", "!$test"]
          list-mode: lax
          allow:
            - net/netip
            - clustercerts/internal/encryption
            - clustercerts/internal/finding
            - clustercerts/internal/inventory
            - clustercerts/internal/job
            - clustercerts/internal/lenient
            - clustercerts/internal/pki
            - clustercerts/internal/report/outcome
            - clustercerts/internal/rules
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
          files: ["**/internal/{state,finding,inventory,pki,encryption,lenient,release}/**", "!$test"]
          deny:
            - { pkg: clustercerts/internal/job, desc: &values values do not depend on the rules that judge them }
            - { pkg: clustercerts/internal/rules, desc: *values }
            - { pkg: clustercerts/internal/report, desc: *values }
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
