"""What GitHub Actions tells a job about its run, and the labels that follow from it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from wheelyard.errors import InputError


class Label(msgspec.Struct, frozen=True):
    name: str


class _Repository(msgspec.Struct, frozen=True):
    full_name: str = ""


class _Side(msgspec.Struct, frozen=True):
    repo: _Repository | None = None


class PullRequest(msgspec.Struct, frozen=True):
    number: int = 0
    body: str | None = None
    labels: tuple[Label, ...] = ()
    head: _Side = _Side()
    base: _Side = _Side()

    @property
    def is_from_a_fork(self) -> bool:
        return self.head.repo != self.base.repo


class _Payload(msgspec.Struct, frozen=True):
    pull_request: PullRequest | None = None
    schedule: str = ""


class Event(msgspec.Struct, frozen=True, kw_only=True):
    name: str = ""
    """Like `pull_request`, `push`, `schedule` or `workflow_dispatch`."""
    tag: str = ""
    schedule: str = ""
    pull_request: PullRequest | None = None

    @classmethod
    def current(cls) -> "Event":
        """Empty outside GitHub Actions."""
        file, ref = os.environ.get("GITHUB_EVENT_PATH"), os.environ.get("GITHUB_REF", "")
        try:
            payload = msgspec.json.decode(Path(file).read_bytes(), type=_Payload) if file else _Payload()
        except msgspec.DecodeError as error:
            raise InputError(f"{file}: GitHub's event file cannot be read: {error}") from None
        return cls(
            name=os.environ.get("GITHUB_EVENT_NAME", ""),
            tag=ref.removeprefix("refs/tags/") if ref.startswith("refs/tags/") else "",
            schedule=payload.schedule,
            pull_request=payload.pull_request,
        )

    @property
    def labels(self) -> list[str]:
        return [label.name for label in self.pull_request.labels] if self.pull_request else []


def with_implied(labels: Iterable[str], implied: Mapping[str, Iterable[str]]) -> set[str]:
    """In lower case, because GitHub's labels ignore case."""
    brings = {name.strip().lower(): others for name, others in implied.items()}
    found: set[str] = set()
    pending = list(labels)
    while pending:
        if (label := pending.pop().strip().lower()) and label not in found:
            found.add(label)
            pending += brings.get(label, ())
    return found


def run_build_tag() -> str:
    """It rises with each run of a workflow, and with each of a run's attempts, of which there are at most 51."""
    run, attempt = os.environ.get("GITHUB_RUN_NUMBER", ""), os.environ.get("GITHUB_RUN_ATTEMPT", "1")
    if not (run.isdecimal() and attempt.isdecimal()):
        raise InputError("--build-tag auto needs GITHUB_RUN_NUMBER", "Outside GitHub Actions, give a number.")
    return f"{int(run)}{int(attempt):02}"
