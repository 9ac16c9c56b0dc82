"""A set of timings, in wheelyard's stored format or in another tool's."""

import json
from typing import Any

import msgspec

from wheelyard.errors import InputError

FORMAT = 1


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    command: str = ""
    seconds: list[float]
    failed: bool = False


class Timings(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    commit: str = ""
    dirty: bool = False
    """Whether there were uncommitted changes."""
    tree: str = ""
    """A hash of those, and of what the run left untracked."""
    machine: str = ""
    workloads: dict[str, Workload]


def parse_timings(data: bytes, place: str) -> Timings:
    try:
        # Unlike msgspec, this reads the NaN that Python tools write.
        document = json.loads(data)
        if "workloads" not in document:
            document = {"workloads": _foreign_workloads(document)}
        elif document.get("format", FORMAT) > FORMAT:
            raise InputError(f"{place} has format {document['format']}", "Upgrade wheelyard to read it.")
        for workload in document["workloads"].values():
            workload["seconds"] = [float("nan") if value is None else value for value in workload["seconds"]]
        return msgspec.convert(document, Timings)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, msgspec.ValidationError) as error:
        fix = "It must be JSON from `perf run -o`, hyperfine --export-json or pytest --benchmark-json."
        raise InputError(f"{place} holds no timings: {error!r}", fix) from None


def _foreign_workloads(document: Any) -> dict[str, Any]:
    if "benchmarks" in document:
        named = [(one["fullname"], {"seconds": one["stats"].get("data", [])}) for one in document["benchmarks"]]
    else:
        named = [
            (
                one["command"],
                {"seconds": one.get("times", []), "failed": any(code != 0 for code in one.get("exit_codes", ()))},
            )
            for one in document["results"]
        ]
    if len(dict(named)) < len(named):
        raise ValueError("two workloads have one name")
    return dict(named)
