import getpass
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support.binaries import needs
from support.processes import interrupted, wait_for
from support.projects import commit_all, git, make_project, write
from support.wheels import assert_valid, info_file, members_of

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin")
pytestmark = [needs("ssh", "ssh-keygen"), pytest.mark.skipif(not SSHD, reason="needs sshd")]


@pytest.fixture
def host(tmp_path_factory, monkeypatch, kept):
    """A real sshd on loopback. Yields its URL, and the folder that it takes for /tmp."""
    home = tmp_path_factory.mktemp("sshd")
    far = home / "far tmp"
    far.mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {
        "TMPDIR": far,
        "WHEELYARD_CACHE_DIR": kept / "far-cache",
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
    }
    variables |= {name: value for name, value in os.environ.items() if name.startswith(("SSL_", "PIP_", "UV_"))}
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": home / "host",
        "AuthorizedKeysFile": home / "user.pub",
        "PidFile": home / "pid",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "SetEnv": " ".join(f'"{name}={value}"' for name, value in variables.items()),
        # So that the login shell's own files change none of these.
        "ForceCommand": f'PATH={variables["PATH"]} sh -c "$SSH_ORIGINAL_COMMAND"',
    }
    (home / "config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    (home / "known").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    if not os.geteuid():
        Path("/run/sshd").mkdir(exist_ok=True)
    shutil.rmtree(kept / "far-cache/wheels", ignore_errors=True)
    monkeypatch.setenv("WHEELYARD_SSH_COMMAND", f"ssh -F /dev/null -i {home}/user -oUserKnownHostsFile={home}/known")
    with subprocess.Popen([SSHD, "-D", "-f", home / "config"]) as server:
        wait_for((home / "pid").exists, 10)
        yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}", far
        server.terminate()


def test_a_build_comes_back_with_uncommitted_work_history_and_patches(cli, tmp_path, host):
    url, far = host
    project = make_project(tmp_path / "my repo/sub", files={".gitignore": "secret\n", "secret": "x"})
    git(commit_all(project.parent), "tag", "v7")
    patch = "--- a/demo/new.py\n+++ b/demo/new.py\n@@ -1 +1 @@\n-a = 1\n+a = 2\n"
    config = "patches = 'fix/*.patch'\nbefore-build = 'test ! -e secret && git describe --tags >demo/tag.py'"
    write(tmp_path, {"my repo/sub/demo/new.py": "a = 1\n", "outside/config.toml": config, "outside/fix/a.patch": patch})
    flags = ["--config", "outside/config.toml", "--channel", "nightly", "--date", "2031-02-03", "--build-tag", "5"]
    [built] = cli("build", project, "--on", url, *flags, "--json").ok().json["wheels"]
    wheel = Path(built["wheel"])
    assert wheel.parent == Path("wheelhouse") and wheel.name.startswith("demo-1.2.0.dev20310203-5-")
    assert_valid(wheel)
    assert (members_of(wheel)["demo/new.py"], members_of(wheel)["demo/tag.py"]) == (b"a = 2\n", b"v7\n")
    assert b"nightly" in info_file(wheel, "wheelyard.json")
    assert not list(far.iterdir())


def test_a_failure_brings_back_its_log_and_its_status(cli, tmp_path, host):
    url, far = host
    make_project(tmp_path, answer="oops")
    cli("build", "--on", url, "--log-dir", "logs").fails(1, "oops", f"{tmp_path}/logs/")
    assert "oops" in next(Path("logs").iterdir()).read_text()
    cli("build", "--on", url, "--only", "nothing").fails(2, "no variant matches")
    assert not list(far.iterdir())


def test_an_interrupt_stops_the_far_build_and_cleans_up(tmp_path, host):
    url, far = host
    interrupted(["build", make_project(tmp_path, "before-build = 'sleep 4343'"), "--on", url], "sleep 4343")
    assert not list(far.iterdir())


def test_a_host_that_lets_no_one_in_is_named(cli, tmp_path, host, monkeypatch):
    make_project(tmp_path)
    monkeypatch.setenv(
        "WHEELYARD_SSH_COMMAND", os.environ["WHEELYARD_SSH_COMMAND"].replace("/user ", "/host -oIdentitiesOnly=yes ")
    )
    cli("build", "--on", host[0]).fails(2, "Permission denied")
    for wrong in ("example.org", "ssh://-oProxyCommand=x", "ssh://a b"):
        cli("build", "--on", wrong).fails(2, "ssh://[USER@]HOST")
