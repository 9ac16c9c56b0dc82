"""Runs a parcel on another machine."""

import os
import re
import shlex
import tarfile
from collections.abc import Sequence
from contextlib import suppress

from wheelyard import process
from wheelyard.build.pipeline import Built
from wheelyard.elsewhere.parcel import Parcel, Relay
from wheelyard.errors import InputError
from wheelyard.files import scratch_dir
from wheelyard.progress import Progress
from wheelyard.tarballs import unpack_tar

_URL = re.compile(r"ssh://(?:\w[\w.-]*@)?(\w[\w.-]*|\[[\da-fA-F:]+\])(?::\d+)?/?")
# Each is given the run's name. The folder is private, and its path is printed with its links resolved.
_FOLDER = "folder=${TMPDIR:-/tmp}/$0; "
_RECEIVE = _FOLDER + 'mkdir -m 700 "$folder" && cd "$folder" && tar -xzof - && pwd -P'
_START = _FOLDER + 'exec sh "$folder/start.sh"'
_SEND = _FOLDER + 'cd "$folder" && tar -cf - out'
_CLEAN = _FOLDER + (
    'if [ "$1" = stop ] && pid=$(cat "$folder/pid" 2>/dev/null) && kill -s TERM -- "-$pid" 2>/dev/null; then '
    'n=0; while [ $n -lt 30 ] && kill -0 "$pid" 2>/dev/null; do sleep 1; n=$((n + 1)); done; fi; rm -rf "$folder"'
)


def host_of(url: str) -> str:
    if not (match := _URL.fullmatch(url)):
        raise InputError(f"{process.without_credentials(url)} is not a host", "Write ssh://[USER@]HOST[:PORT].")
    return match[1]


def run_over_ssh(url: str, parcel: Parcel, more: Sequence[str], progress: Progress) -> list[Built]:
    host, name = host_of(url), f"wheelyard-{os.urandom(8).hex()}"
    # With no terminal, ssh cannot ask for a password.
    program = [
        *shlex.split(os.environ.get("WHEELYARD_SSH_COMMAND") or "ssh"),
        "-T",
        "-oBatchMode=yes",
        "-oServerAliveInterval=30",
    ]

    def ssh(script: str, *arguments: str) -> process.Command:
        return [*program, "--", url.rstrip("/"), "exec " + shlex.join(["sh", "-c", script, name, *arguments])]

    parcel.address({}, more)
    status, output, is_running = 0, "", False
    with scratch_dir() as scratch:
        bundle = scratch / "bundle"
        try:
            with progress.step(host, "Sending the sources"):
                with tarfile.open(bundle, "w:gz", compresslevel=1) as archive:
                    for entry in sorted(parcel.folder.iterdir()):
                        archive.add(entry, entry.name)
                far_folder = process.run(ssh(_RECEIVE), stdin=bundle).rstrip("\n").rpartition("\n")[2]
            is_running = True
            try:
                process.run(ssh(_START), log=Relay(progress, host))
            except process.CommandError as error:
                status, output = error.status, error.output
            # 255 is ssh's own: the connection was lost, and the build may go on.
            is_running = status == 255
            with progress.step(host, "Fetching the results"):
                process.run(ssh(_SEND), stdout=bundle)
                unpack_tar(bundle, scratch)
                (parcel.folder / "out").rmdir()
                (scratch / "out").rename(parcel.folder / "out")
        except (process.CommandError, tarfile.TarError) as error:
            cause = error.output.strip() if isinstance(error, process.CommandError) else error
            raise InputError(
                f"{url}: {cause}", "ssh must get in with no password, and its shell must print nothing."
            ) from None
        finally:
            with suppress(process.CommandError):
                process.run(ssh(_CLEAN, "stop" if is_running else "done"))
    return parcel.unpack(host, far_folder, status, output)
