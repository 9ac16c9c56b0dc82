"""Checks wheels, and folders of them as releases."""

import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import msgspec

from wheelyard import manifest
from wheelyard.binary.source import BytesSource, Source
from wheelyard.catalog.accelerator import canonical_arch
from wheelyard.check.findings import RULES, Problem
from wheelyard.check.rules.release import Sibling
from wheelyard.check.subject import Files, Subject, Target
from wheelyard.check.surroundings import Surroundings
from wheelyard.check.verdict import Verdict, judge, split_waived, validate_settings
from wheelyard.config.model import CheckSettings
from wheelyard.errors import InputError
from wheelyard.linkage.installed import Installed
from wheelyard.linkage.scan import Contents, open_binary, scan
from wheelyard.wheel.archive import Wheel, wheels_in
from wheelyard.wheel.zipreader import DamagedArchiveError

_TORCH_REQUEST = re.compile(r"torch(?:==?([\w.+]+))?")

Checked = tuple[Verdict, Sibling | None]
"""A wheel's verdict, and what the rules about whole releases need of it."""


def check_wheels(
    paths: Iterable[Path | str],
    *,
    gpus: Sequence[str] = (),
    driver: str | int | None = None,
    against: Sequence[Path | str] = (),
    for_pypi: bool = False,
    settings: CheckSettings | None = None,
) -> list[Verdict]:
    """Say whether each wheel will load and run. No code of it is run, and this machine's libraries do not count.

    `against` holds wheels, folders of wheels, environments or site-packages folders; or `torch` or
    `torch==VERSION`, to have that fetched. `settings` add to those in each wheel's manifest.
    """
    settings = settings or CheckSettings()
    validate_settings(settings, "the waivers")
    target = parse_target(gpus, driver, pypi=for_pypi)
    requests = [m for item in against if (m := _TORCH_REQUEST.fullmatch(str(item))) and not isinstance(item, Path)]
    given = [Path(item) for item in against if all(match[0] != item for match in requests)]
    verdicts = []
    with Surroundings(given) as shared:
        for path in map(Path, paths):
            results = [
                _check_file(w, target, settings, shared, given, requests[-1][1] or "" if requests else None)
                for w in wheels_in(path)
            ]
            verdicts += with_release_findings(results)
    return verdicts


def parse_target(gpus: Sequence[str], driver: str | int | None, *, pypi: bool = False) -> Target:
    archs = []
    for text in (text for entry in gpus for text in re.findall(r"[^,;\s]+", entry)):
        if not (arch := canonical_arch(text)):
            raise InputError(f"{text!r} is not a GPU architecture", "Write one like 9.0, sm_90 or gfx90a.")
        archs.append(arch)
    branch = re.fullmatch(r"r?(\d{3})(\.\d+)*", str(driver).strip().lower())
    if driver is not None and not branch:
        raise InputError(
            f"{driver!r} is not a driver version", "Write one like 580 or 580.95.05, as nvidia-smi shows it."
        )
    return Target(gpus=tuple(archs), driver=int(branch[1]) if branch else None, pypi=pypi)


def wheel_subject(
    wheel: Wheel, contents: Contents, surroundings: Surroundings, target: Target, more: CheckSettings
) -> Subject:
    def open_member(name: str) -> AbstractContextManager[Source]:
        is_small = wheel.members[name].size < 1 << 20
        return nullcontext(BytesSource(wheel.contents(name)) if is_small else open_binary(wheel, name))

    recorded = manifest.Manifest.parse(wheel.info(manifest.FILE), str(wheel.path))
    recorded = msgspec.structs.replace(recorded, check=recorded.check.extended(more))
    installed, files = Installed.of(wheel, contents.binaries), Files(wheel.members.keys(), open_member)
    return Subject(installed, wheel.metadata, recorded, contents, files, surroundings, target, wheel)


def _check_file(
    path: Path, target: Target, settings: CheckSettings, shared: Surroundings, given: list[Path], torch: str | None
) -> Checked:
    try:
        with Wheel(path) as wheel:
            subject = wheel_subject(wheel, scan(wheel), shared, target, settings)
            if torch is None or not subject.links_torch:
                return judge(subject, str(path), "wheel", "both"), Sibling.of(subject)
            from wheelyard.check.fetch import fetch_torch

            with Surroundings([*given, fetch_torch(subject, torch)]) as subject.surroundings:
                return judge(subject, str(path), "wheel", "both"), Sibling.of(subject)
    except DamagedArchiveError as error:
        return damaged(str(path), error)


def check_open_wheel(wheel: Wheel, shown_as: str) -> Checked:
    """With the wheel's own settings, and against nothing."""
    with Surroundings() as surroundings:
        subject = wheel_subject(wheel, scan(wheel), surroundings, Target(), CheckSettings())
        return judge(subject, shown_as, "wheel", "both"), Sibling.of(subject)


def damaged(file: str, error: DamagedArchiveError) -> Checked:
    return Verdict(file, [RULES["corrupt-archive"].finding(Problem(None, error.cause, error.fix))]), None


def with_release_findings(results: list[Checked]) -> list[Verdict]:
    releases: dict[tuple[str, str], list[Sibling]] = {}
    for sibling in filter(None, (own for _, own in results)):
        releases.setdefault((sibling.name.package, sibling.name.version.public), []).append(sibling)
    for verdict, own in results:
        if own:
            release = releases[own.name.package, own.name.version.public]
            found = [
                rule.finding(problem)
                for rule in RULES.values()
                if rule.scope == "release"
                for problem in rule.find((own, release))
            ]
            kept, waived = split_waived(found, own.waivers)
            verdict.findings[:] = sorted([*verdict.findings, *kept], key=lambda finding: finding.severity)
            verdict.waived.extend(waived)
    return [verdict for verdict, _ in results]
