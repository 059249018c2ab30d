#!/bin/bash
# Runs the Molecule scenarios, or those named.
set -euo pipefail

cd "$(dirname "$0")/.."
dev=$(scripts/tool.sh dev)/bin
export PATH=$dev:$PATH

(($#)) || set -- loopback systemd
for scenario; do
  if [[ $scenario == systemd ]]; then
    missing=$(PYTHONPATH="test" python -c 'from lab.hosts import missing; print(missing() or "")')
    if [[ $missing ]]; then
      printf '\n*** NOT RUN: the Molecule scenario "systemd": %s\n\n' "$missing" >&2
      [[ ${REQUIRE_HOSTS:-} ]] && exit 1
      continue
    fi
  fi
  molecule --base-config molecule/config.yml test --scenario-name "$scenario" </dev/null 2>&1 | cat
done
