"""Installs what a user would get, outside the checkout. The git URL gives what is committed."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import servers
from servers import ROOT

GIT_URL = ROOT.as_uri()
FIVE_COMMANDS = [
    "RL.FIXED a 1 1h",
    "RL.SLIDE b 1 1h",
    "RL.PAGE c 10 0 1h",
    "RL.IDEM d 1h",
    "RL.LOCK e ann 1h ID 1",
]


def run(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True)


@pytest.fixture(scope="module")
def dist():
    run("make", "dist", cwd=ROOT)
    return ROOT / "target/dist"


def check_installation(directory, prefix):
    """`directory` is where what belongs in `prefix` has been put."""
    snippet = directory / "share/redis-rl/redis-rl.conf"
    snippet.write_text(snippet.read_text().replace(prefix, str(directory)))
    exporter_script = (directory / "share/redis-rl/exporter.lua").read_text()
    manual = (directory / "share/doc/redis-rl/docs/operations.md").read_text()
    documented = re.search(r"loadmodule /usr(/lib/\S+\.so)", manual)[1]
    for line in [f"loadmodule {directory}{documented}", f"include {snippet}"]:
        with servers.server(line, module=None) as server:
            server.run("CONFIG", "REWRITE")
            server.process.kill()
            server.process.wait()
            with servers.running(server.process.args, server.port, cwd=server.directory):
                assert [server.run(*command.split())[0] for command in FIVE_COMMANDS] == [1] * 5
                assert server.run("EVAL", exporter_script, 0)[:2] == [b"rl_fixed_allowed", b"1"]
                assert Path(server.run("MODULE LIST")[0][b"path"].decode()).is_relative_to(directory)
    docs = directory / "share/doc/redis-rl"
    assert (docs / "README.md").exists() and (docs / "docs/operations.md").exists()


def test_the_tarball(dist, tmp_path):
    [tarball] = dist.glob("*.tar.gz")
    assert run("shasum", "--check", f"{tarball.name}.sha256", cwd=dist) == f"{tarball.name}: OK\n"
    run("tar", "-xzf", tarball, "--strip-components=1", cwd=tmp_path)
    check_installation(tmp_path, "/usr/local")


@pytest.mark.skipif(not shutil.which("dpkg"), reason="this system has no dpkg")
def test_the_deb(dist, tmp_path):
    [deb] = dist.glob("*.deb")
    (tmp_path / "var/lib/dpkg").mkdir(parents=True)
    forces = "--force-not-root,depends,bad-path"
    run("dpkg", f"--root={tmp_path}", f"--log={tmp_path}/log", forces, "--install", deb, cwd=tmp_path)
    check_installation(tmp_path / "usr", "/usr")
    assert re.search(r"libc6 \(>= 2\.\d+\)", run("dpkg-deb", "--field", deb, "Depends", cwd=tmp_path))


def test_make_install_in_a_clone(tmp_path):
    run("git", "clone", "--quiet", GIT_URL, "clone", cwd=tmp_path)
    run("make", "install", f"DESTDIR={tmp_path}/a root", "PREFIX=/opt/rl", cwd=tmp_path / "clone")
    shutil.rmtree(tmp_path / "clone")
    (tmp_path / "a root").rename(tmp_path / "root")
    check_installation(tmp_path / "root/opt/rl", "/opt/rl")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_python_package_in_a_clean_environment(server, tmp_path, source):
    package = f"git+{GIT_URL}#subdirectory=clients/python"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, cwd=ROOT / "clients/python")
        [package] = tmp_path.glob("redis_rl-*.whl")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--quiet", package, cwd=tmp_path)
    # The first example of the package's README.
    example = (ROOT / "clients/python/README.md").read_text().split("```python\n")[1].split("```")[0]
    example = "import redis_rl.asgi\n" + example.replace("redis://localhost", server.url)
    assert run("venv/bin/python", "-I", "-c", example, cwd=tmp_path).startswith("9 left\nfence ")
    assert list(tmp_path.glob("venv/lib/*/site-packages/redis_rl/py.typed"))
