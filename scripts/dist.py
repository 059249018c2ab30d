"""Packs the tracked files and the built binaries as a collection. The same tree always gives the same bytes."""

import gzip
import hashlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GALAXY_LIMIT = 20_000_000


def stage(directory: Path) -> None:
    tracked = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    binaries = [f"library/{line.split()[1]}" for line in (ROOT / "library/SHA256SUMS").read_text().splitlines()]
    for name in [*tracked.split("\0")[:-1], *binaries, "library/SHA256SUMS", "library/CKSUMS", "library/SOURCE"]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name, follow_symlinks=False)
    digest = subprocess.run(["bash", directory / "scripts/source.sh", "digest"], check=True, capture_output=True).stdout
    if digest != (directory / "library/SOURCE").read_bytes():
        sys.exit("the binaries were not built from the tracked files\nhint: `git add` new files, then run `make dist`")


def normalise(built: Path) -> bytes:
    """ansible-galaxy records the time, and lists files in the order of the disk."""
    with tarfile.open(built) as tar:
        members = sorted(tar, key=lambda member: member.name)
        contents = {m.name: file.read() for m in members if m.isfile() and (file := tar.extractfile(m))}
    files, manifest = json.loads(contents["FILES.json"]), json.loads(contents["MANIFEST.json"])
    files["files"].sort(key=lambda entry: entry["name"])
    contents["FILES.json"] = json.dumps(files, indent=1).encode()
    manifest["file_manifest_file"]["chksum_sha256"] = hashlib.sha256(contents["FILES.json"]).hexdigest()
    contents["MANIFEST.json"] = json.dumps(manifest, indent=1).encode()

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for member in members:
            member.mtime, member.size = 1_000_000_000, len(contents.get(member.name, b""))
            tar.addfile(member, io.BytesIO(contents.get(member.name, b"")))
    return gzip.compress(packed.getvalue(), mtime=0)


def main(output: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        stage(source)
        build: list[str | Path] = [
            Path(sys.executable).with_name("ansible-galaxy"),
            "collection",
            "build",
            "--output-path",
            scratch,
            source,
        ]
        subprocess.run(build, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        (built,) = Path(scratch).glob("*.tar.gz")
        tarball = normalise(built)
    if len(tarball) > GALAXY_LIMIT:
        sys.exit(f"the tarball has {len(tarball)} bytes, over Galaxy's limit\nhint: build fewer ARCHES")
    output.mkdir(exist_ok=True)
    (output / built.name).write_bytes(tarball)
    (output / "SHA256SUMS").write_text(f"{hashlib.sha256(tarball).hexdigest()}  {built.name}\n")
    print(f"{output / built.name}: {len(tarball) / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
