"""Makes room on a GitHub-hosted runner, whose disk a toolkit and torch would fill."""

import os
import shutil
import sys

from wheelyard import process

_UNUSED = (
    "/usr/local/lib/android",
    "/usr/share/dotnet",
    "/usr/share/swift",
    "/usr/local/.ghcup",
    "/opt/ghc",
    "/opt/hostedtoolcache/CodeQL",
)


def free_runner_disk() -> int | None:
    """The bytes gained. None on any other machine, where those folders may be someone's."""
    is_hosted = (os.environ.get("GITHUB_ACTIONS"), os.environ.get("RUNNER_ENVIRONMENT")) == ("true", "github-hosted")
    if not is_hosted or sys.platform != "linux":
        return None
    before = shutil.disk_usage("/").free
    process.run(["sudo", "--non-interactive", "rm", "-rf", *_UNUSED])
    return shutil.disk_usage("/").free - before
