"""Makes and unpacks the packages."""

import functools
import platform
import re
import subprocess

from servers import ROOT

VERSION = re.search(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
NATIVE = platform.machine().replace("arm64", "aarch64")


def run(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True)


@functools.cache
def dist(arch):
    run("make", "dist", *([] if arch == NATIVE else [f"ARCH={arch}"]), cwd=ROOT)
    return ROOT / "target/dist"


def unpack_tarball(arch, directory):
    tarball = dist(arch) / f"redis-rl-{VERSION}-{platform.system().lower()}-{arch}.tar.gz"
    assert run("shasum", "--check", f"{tarball.name}.sha256", cwd=tarball.parent) == f"{tarball.name}: OK\n"
    run("tar", "-xzf", tarball, "--strip-components=1", cwd=directory)
