#!/bin/bash
# Runs the Molecule scenarios, or those named. Each keeps about one core busy, so they run at once.
set -euo pipefail

cd "$(dirname "$0")/.."
dev=$(scripts/tool.sh dev)/bin
export PATH=$dev:$PATH

run() {
  if [[ $1 == systemd ]]; then
    missing=$(PYTHONPATH="test" python -c 'from lab.hosts import missing; print(missing() or "")')
    if [[ $missing ]]; then
      printf '\n*** NOT RUN: the Molecule scenario "systemd": %s\n\n' "$missing" >&2
      [[ ! ${REQUIRE_HOSTS:-} ]]
      return
    fi
  fi
  molecule --base-config molecule/config.yml test --scenario-name "$1" </dev/null 2>&1 | sed -u "s/^/[$1] /"
}

(($#)) || set -- loopback systemd
runs=()
for scenario; do
  run "$scenario" &
  runs+=($!)
done
status=0
for pid in "${runs[@]}"; do wait "$pid" || status=1; done
exit $status
