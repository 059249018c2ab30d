"""The script that receives the binary on a host, with a small program in the binary's place."""

import shutil
import subprocess

import pytest

from lab import ROOT

SCRIPT = ROOT / "plugins/plugin_utils/clustercerts_run.sh"
PROGRAM = b"#!/bin/sh\nprintf 'ran with '\ncat\n"
TOOLS = ["cat", "chmod", "cksum", "dirname", "find", "head", "id", "mkdir", "mktemp", "mv", "rm"]


@pytest.fixture
def upload(tmp_path):
    """The host has neither perl nor python3, like Flatcar."""
    for directory in ("bin", "tmp"):
        (tmp_path / directory).mkdir()
    for tool in TOOLS:
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    crc, size = subprocess.check_output(["cksum"], input=PROGRAM).split()
    env = {"PATH": str(tmp_path / "bin"), "TMPDIR": str(tmp_path / "tmp")}

    def send(mode, data):
        output = subprocess.check_output(
            ["/bin/sh", SCRIPT, mode, tmp_path / "cache", "1234", crc, size], input=data, env=env
        )
        return output.decode().strip(), [path.name for path in tmp_path.glob("*/*clustercerts*")]

    return send


@pytest.mark.parametrize(("mode", "left"), [("keep", ["clustercerts-1234"]), ("once", [])])
def test_a_whole_upload_is_run_with_what_follows_it(upload, mode, left):
    assert upload(mode, PROGRAM + b"arguments") == ("ran with arguments", left)


@pytest.mark.parametrize("mode", ["keep", "once"])
@pytest.mark.parametrize("data", [PROGRAM[:-4], PROGRAM.replace(b"ran", b"run")], ids=["cut short", "one byte changed"])
def test_a_damaged_upload_is_neither_run_nor_kept(upload, mode, data):
    assert upload(mode, data) == ("clustercerts-miss", [])
