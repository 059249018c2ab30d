#!/bin/bash
# Says what the binaries are made of: a `digest` of their version and source, or the `release` that they report.
set -euo pipefail

cd "$(dirname "$0")/.."
sources=(go.mod go.sum internal modules scripts/build.sh)
if command -v sha256sum >/dev/null; then sum=(sha256sum); else sum=(shasum -a 256); fi

# An installed collection has MANIFEST.json in place of galaxy.yml.
version() {
  if [[ -f galaxy.yml ]]; then manifest=galaxy.yml; else manifest=MANIFEST.json; fi
  sed -n 's/^ *"*version"*: *//p' "$manifest" | tr -d "\"',"
}

digest() {
  {
    version
    find "${sources[@]}" \( -name '*test' -o -name testdata -o -name '*_test.go' -o -name '.*' -o -name '*~' \) -prune -o -type f -print0 |
      LC_ALL=C sort -z | xargs -0 "${sum[@]}"
  } | "${sum[@]}" | cut -c1-12
}

# The commit is the last that changed the source, so that one to the manual or a test does not outdate every host's copy.
release() {
  paths=("${sources[@]}" galaxy.yml ':!*_test.go' ':!*/testdata/*' ':!internal/*test/*')
  if [[ -e .git ]] && commit=$(git rev-list -1 HEAD -- "${paths[@]}" 2>/dev/null) && [[ $commit ]]; then
    modified=$(git --no-optional-locks status --porcelain -- "${paths[@]}")
    echo "$(version)+commit.${commit:0:12}${modified:+.modified}"
  else
    # ansible-galaxy keeps no trace of the commit that it installs.
    echo "$(version)+source.$(digest)"
  fi
}

case ${1-} in
  digest) digest ;;
  release) release ;;
  *) echo "usage: $0 digest|release" >&2 && exit 2 ;;
esac
