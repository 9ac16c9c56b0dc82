"""docker, podman and buildah, behind the few operations that wheelyard needs."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from wheelyard import process
from wheelyard.errors import InputError, suggest

Log = Callable[[str], None]
_ENGINES = ("docker", "podman", "buildah")


class Engine:
    def __init__(self) -> None:
        chosen = os.environ.get("WHEELYARD_CONTAINER_ENGINE", "").strip().lower()
        if chosen not in ("", *_ENGINES):
            raise InputError(f"WHEELYARD_CONTAINER_ENGINE is {chosen!r}", suggest(chosen, _ENGINES))
        refusals = []
        for self.name in [chosen] if chosen else filter(shutil.which, _ENGINES):
            try:
                self._about = process.run([self.name, "info"])
            except process.CommandError as error:
                refusals.append(f"\n  {self.name}: " + error.output.strip().rpartition("\n")[2])
            else:
                return
        raise InputError(
            f"no container engine works here{''.join(refusals)}", "Install or start docker, podman or buildah."
        )

    def has(self, reference: str) -> bool:
        command = ["inspect", "--type", "image"] if self.name == "buildah" else ["image", "inspect"]
        return self._succeeds(*command, "--", reference)

    def is_published(self, reference: str) -> bool:
        """Only docker can tell without fetching it."""
        return self._succeeds("manifest", "inspect", reference) if self.name == "docker" else self.pull(reference)

    def pull(self, reference: str) -> bool:
        return self._succeeds("pull", "--quiet", "--", reference)

    def push(self, reference: str, log: Log) -> None:
        process.run([self.name, "push", "--", reference], log=log)

    def build(self, folder: Path, reference: str, platform: str, log: Log) -> None:
        # buildah keeps no layers anyway, and must be told so before it cleans up after a failure.
        flags = ["--force-rm", *["--no-cache"] * (self.name == "buildah")]
        process.run([self.name, "build", *flags, "--platform", platform, "--tag", reference, folder], log=log)

    def run(self, reference: str, mounts: Mapping[Path, str], script: str, log: Log) -> None:
        """`mounts` gives each folder's place in the container, which may end in `:ro`."""
        for folder in mounts:
            if ":" in str(folder).removeprefix(folder.drive):
                raise InputError(f"{folder} cannot be mounted in a container", "Use a path with no colon in it.")
        name = f"wheelyard-{os.urandom(6).hex()}"
        shared = [f"--volume={folder}:{place}" for folder, place in mounts.items()]
        # An index or a proxy on this machine's loopback must be within reach.
        shared.append("--network=host")
        try:
            if self.name == "buildah":
                process.run(["buildah", "from", "--name", name, "--", reference], log=log)
                process.run(["buildah", "run", *shared, "--", name, "sh", script], log=log)
            else:
                flags = ["--name", name, "--entrypoint", "sh", "--security-opt", "label=disable"]
                process.run([self.name, "run", *flags, *self._user(), *shared, "--", reference, script], log=log)
        finally:
            self._succeeds("rm", *["--force"] * (self.name != "buildah"), name)

    def _user(self) -> list[str]:
        """What the build writes must belong to the caller. In a rootless engine, root is the caller."""
        if sys.platform != "win32" and self.name == "docker" and "rootless" not in self._about:
            return ["--user", f"{os.getuid()}:{os.getgid()}"]
        return ["--user", "0:0"]

    def _succeeds(self, *arguments: str) -> bool:
        with suppress(process.CommandError):
            process.run([self.name, *arguments])
            return True
        return False
