#!/bin/bash
# Runs every linter and type checker, or those named, and fails if any of them does.
set -uo pipefail

cd "$(dirname "$0")/.." || exit
PATH=$(scripts/tool.sh dev)/bin:$PATH || exit

# A cache shared with another checkout would report that one's paths.
export GOLANGCI_LINT_CACHE=$PWD/.cache/golangci-lint

lint_go() { go vet ./... && golangci-lint run && (cd test/writer && go vet ./... && golangci-lint run); }
lint_ruff() { ruff check && ruff format --check; }
lint_mypy() { mypy; }
lint_shell() { find . -name '.?*' -prune -o -type f -name '*.sh' -exec shellcheck .ci/run {} +; }

# Our wrappers import ../../roles/NAME, which is Kubespray's when seen from a checkout's playbooks.
# ansible-lint writes its trial playbooks in TMPDIR, so that gets the same layout, with empty roles.
lint_ansible() {
  mkdir -p .cache/kubespray/{playbooks/roles,roles/etcd,roles/kubernetes/{control-plane,node,preinstall}}
  TMPDIR=$PWD/.cache/kubespray/playbooks ansible-lint </dev/null 2>&1 | cat # Ansible refuses non-blocking streams
}

(($#)) || set -- go ansible ruff mypy shell
failed=()
for linter; do
  echo "== lint $linter"
  "lint_$linter" || failed+=("$linter")
done
if ((${#failed[@]})); then
  echo "lint failed: ${failed[*]}" >&2
  exit 1
fi
