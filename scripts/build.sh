#!/bin/bash
# Builds the modules into library/: one binary for each of ARCHES (default "amd64 arm64";
# "native" means this machine's), their checksums, and a link and a page for each module's name.
set -euo pipefail

cd "$(dirname "$0")/.."
if ! command -v go >/dev/null; then
  echo "cannot build the modules in $PWD: go is not on the PATH" >&2
  echo "hint: install Go, or use the collection tarball, which holds the binaries" >&2
  exit 1
fi

native=$(go env GOHOSTARCH)
arches=${ARCHES:-amd64 arm64}

# Several playbook runs may ask for a build at once.
mkdir -p library
exec {lock}<library
if command -v flock >/dev/null; then flock "$lock"; fi

source=$(bash scripts/source.sh digest)
release=$(bash scripts/source.sh release)
# A binary for another architecture must not outlive its source.
if [[ $(cat library/SOURCE 2>/dev/null) != "$source" ]]; then
  rm -f library/SOURCE
  for binary in library/clustercerts-linux-*; do
    [[ " ${arches//native/$native} " == *" ${binary##*-} "* ]] || rm -f "$binary"
  done
fi

# Every host is sent the binary. The tag lets the linker drop unused methods, which saves over a megabyte.
# Inlining only where it counts, in the runtime and the arithmetic, and packing the functions save another.
inlining=(-gcflags all=-l -gcflags runtime= -gcflags internal/...= -gcflags crypto/internal/...=)
for arch in ${arches//native/$native}; do
  CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -buildvcs=false -tags validator_novalidatefn "${inlining[@]}" \
    -ldflags "-funcalign=8 -s -w -buildid= -X clustercerts/internal/release.Name=$release" -o "library/clustercerts-linux-$arch" ./modules
done

cd library
if command -v sha256sum >/dev/null; then sum=(sha256sum); else sum=(shasum -a 256); fi
cksum clustercerts-linux-* >CKSUMS.new
mv CKSUMS.new CKSUMS
"${sum[@]}" clustercerts-linux-* >SHA256SUMS.new
mv SHA256SUMS.new SHA256SUMS
echo "$source" >SOURCE

# Beside a binary, ansible-doc reads a module's page only as YAML.
for page in ../plugins/modules/*.py; do
  sed -e '/^"""$/d' -e 's/^EXAMPLES = r"""$/EXAMPLES: |/;t' -e 's/ = r"""$/:/;t' -e 's/^/  /' "$page" >"$(basename "$page" .py).yml"
done

binary=clustercerts-linux-$native
if [[ $(go env GOHOSTOS) == linux && -x $binary ]]; then
  modules=$("./$binary" modules)
  for module in $modules; do
    [[ $(readlink "$module") == "$binary" ]] || ln -sf "$binary" "$module"
  done
fi
