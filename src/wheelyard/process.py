"""The one way to run a child process."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from wheelyard.errors import FaultError, InputError

Command = Sequence[str | Path]

_WINDOWS_SHELL = ["cmd", "/d", "/s", "/c"]
_SECRET_NAME = re.compile(r"^(?!USE_|BUILD_).*(TOKEN|SECRETS?|PASSW(OR)?D|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+(?=@)")


class CommandError(FaultError):
    """A child process failed. `output` is all that it printed."""

    def __init__(self, command: str, status: int, output: str) -> None:
        tail = "\n".join(f"  {line}" for line in output.strip().splitlines()[-15:])
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        super().__init__(f"`{command}` {ending}\n{tail}".rstrip())
        self.status = status
        self.output = output


class StoppedError(Exception):
    """The process was ended, or never started, because its `Children` were told to stop."""


class Children:
    """The processes of several threads, so that one call can end them all."""

    def __init__(self) -> None:
        self.running: set[subprocess.Popen[str]] = set()
        self.stopped = False

    def stop(self) -> None:
        self.stopped = True
        for child in list(self.running):
            _terminate(child)


def without_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub("****", text)


def is_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable.upper()))


def _masker(variables: Mapping[str, str]) -> Callable[[str], str]:
    """A short value, like `1`, is a switch and no secret."""
    secrets = sorted({v for name, v in variables.items() if len(v) >= 8 and is_secret(name)}, key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, secrets), _URL_CREDENTIALS.pattern]))
    return lambda text: pattern.sub("****", text)


def shell(script: str) -> Command:
    """The command that runs a user's own shell line."""
    return [*_WINDOWS_SHELL, script] if os.name == "nt" else ["/bin/sh", "-c", script]


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    log: Callable[[str], None] | None = None,
    stdin: Path | None = None,
    stdout: Path | None = None,
    children: Children | None = None,
) -> str:
    """Run `command` and return its output.

    With `log`, the command and each line of both its streams are passed to it, with secret
    variables and the passwords in URLs masked. Without, the result is standard output alone, exactly
    as printed, unless that goes to `stdout`.
    """
    arguments = [os.fspath(argument) for argument in command]
    mask = _masker(os.environ if env is None else env) if log else None
    if log and mask:
        log(f"$ {mask(shlex.join(arguments))}")
    with (stdin or Path(os.devnull)).open("rb") as source, (stdout or Path(os.devnull)).open("wb") as sink:
        try:
            child = subprocess.Popen(
                # cmd has quoting rules of its own, so a user's line must reach it untouched.
                f'{" ".join(_WINDOWS_SHELL)} "{arguments[-1]}"' if arguments[:-1] == _WINDOWS_SHELL else arguments,
                cwd=cwd,
                env=env,
                stdin=source,
                stdout=sink if stdout else subprocess.PIPE,
                stderr=subprocess.STDOUT if log else subprocess.PIPE,
                encoding="utf-8",
                errors="replace" if log else "surrogateescape",
                # Its own group lets an interrupt reach the compilers that it started.
                process_group=0 if os.name == "posix" else None,
            )
        except FileNotFoundError:
            raise InputError(f"{arguments[0]} was not found", "Install it, or add it to PATH.") from None
    children = children or Children()
    children.running.add(child)
    with child:
        try:
            if children.stopped:
                raise StoppedError
            output, errors = _follow(child, log, mask) if log and mask else child.communicate()
        except BaseException:
            _terminate(child)
            raise
        finally:
            children.running.discard(child)
    output = output or ""
    if child.returncode and children.stopped:
        raise StoppedError
    if child.returncode:
        mask = mask or _masker(os.environ if env is None else env)
        raise CommandError(mask(shlex.join(arguments)), child.returncode, mask(output + errors))
    return output


def _follow(child: subprocess.Popen[str], log: Callable[[str], None], mask: Callable[[str], str]) -> tuple[str, str]:
    assert child.stdout
    lines = []
    for line in map(mask, child.stdout):
        lines.append(line)
        log(line.rstrip("\n"))
    return "".join(lines), ""


def _terminate(child: subprocess.Popen[str]) -> None:
    if sys.platform != "win32":
        # SIGTERM, because ninja must get the chance to stop its jobs. Not all do: buildah kills its command outright.
        for group in dict.fromkeys([child.pid, *_groups_below(child.pid)]):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGTERM)
    else:
        with suppress(ProcessLookupError):
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(child.pid)], capture_output=True, check=False)
            child.kill()


def _groups_below(pid: int) -> list[int]:
    """The process groups of its descendants. Only Linux lists those."""
    groups: list[int] = []
    if sys.platform == "linux":
        with suppress(OSError):
            for listed in Path(f"/proc/{pid}/task").glob("*/children"):
                for child in map(int, listed.read_text().split()):
                    with suppress(ProcessLookupError):
                        groups += [os.getpgid(child), *_groups_below(child)]
    return groups
