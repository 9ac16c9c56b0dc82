"""PyTorch's lists of disabled and unstable jobs."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from wheelyard.errors import InputError
from wheelyard.process import without_credentials

_TEST_JOBS = ("test", "build-and-test")
_WHOLE_JOBS = ("", "build", *_TEST_JOBS)
_WITH_CONFIG = re.compile(r"([\w-]+)\s+\(([\w-]+)\)")


class JobRecord(msgspec.Struct, frozen=True, array_like=True):
    author: str
    issue: str | int
    url: str
    workflow: str
    platform: str
    job: str

    def names(self, workflow: str, job_name: str) -> bool:
        def stem(platform: str) -> str:
            return re.sub(r"-(build|test)$", "", platform.strip())

        return self.workflow == workflow and stem(self.platform) in ("", stem(job_name.partition("/")[0]))

    @property
    def is_understood(self) -> bool:
        return self.job in _WHOLE_JOBS or bool(_WITH_CONFIG.match(self.job))


def covering(records: list[JobRecord]) -> Callable[[str], JobRecord | None]:
    """Finds the record that applies to a config."""
    named = ((_WITH_CONFIG.match(record.job), record) for record in records)
    by_config = {match[2].lower(): record for match, record in named if match and match[1] in _TEST_JOBS}
    whole = next((record for record in records if record.job in _WHOLE_JOBS), None)
    return lambda config: whole or by_config.get(config)


def parse_job_records(data: bytes, place: str) -> list[JobRecord]:
    try:
        return list(msgspec.json.decode(data.decode("utf-8-sig"), type=dict[str, JobRecord]).values())
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        fix = "It must be UTF-8 JSON that maps each name to author, issue, URL, workflow, platform and job."
        raise InputError(f"{without_credentials(place)} cannot be read: {error}", fix) from None


def records_for(place: str, base: Path, workflow: str, job_name: str) -> Iterator[JobRecord]:
    if place:
        from wheelyard.web import read_source

        yield from (r for r in parse_job_records(read_source(place, base), place) if r.names(workflow, job_name))
