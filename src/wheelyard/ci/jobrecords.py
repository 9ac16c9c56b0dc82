"""PyTorch's lists of disabled and unstable jobs."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from wheelyard.errors import InputError
from wheelyard.process import without_credentials

_TEST_JOBS = ("test", "build-and-test")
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
        return self.job in ("", "build", *_TEST_JOBS) or bool(_WITH_CONFIG.match(self.job))

    def covers(self, config: str) -> bool:
        if match := _WITH_CONFIG.match(self.job):
            return match[1] in _TEST_JOBS and match[2].lower() == config
        return self.is_understood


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
