"""Decides what one run of the generated workflow builds, tests and publishes."""

import datetime
import difflib
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from wheelyard.ci.github import Event, with_implied
from wheelyard.config.model import CiSettings
from wheelyard.config.project import Project
from wheelyard.errors import FaultError, InputError, listing
from wheelyard.matrix.expand import expand
from wheelyard.matrix.variant import Channel, Variant
from wheelyard.matrix.views import GITHUB_JOB_LIMIT, runner_labels, runner_of
from wheelyard.wheel.name import WheelName, parse_version

_CANDIDATE = re.compile(r"v(\d+\.\d+\.\d+)-rc\d+")


class PlannedJob(msgspec.Struct, frozen=True):
    name: str
    runner: list[str]
    only: str
    """The variants' names, parted by commas."""
    artifacts: str
    """A pattern for the artifacts that hold their wheels."""
    cache: str
    """How the keys of its compiler caches start."""


class Plan(msgspec.Struct, frozen=True):
    channel: Channel
    date: datetime.date
    version: str
    """What a release candidate's tag says; otherwise empty."""
    publish: bool
    build: list[PlannedJob]
    gpu: list[PlannedJob]


def plan_run(
    project: Path | str = ".",
    *,
    config: Path | str | None = None,
    event: Event | None = None,
    labels: Sequence[str] = (),
    resume: Path | None = None,
) -> Plan:
    """`resume` is a folder of the lists that `build --unfinished` wrote; only their variants are then planned."""
    loaded, event = Project(project, config), event or Event.current()
    settings = loaded.config.ci
    is_pull_request = event.name.startswith(("pull_request", "merge_group"))
    wants_all = _asks_for_all(settings, with_implied([*event.labels, *labels], settings.implied_labels))
    channel = "local" if is_pull_request else _channel(loaded, event)
    variants = expand(loaded, pull_request=is_pull_request and not wants_all).variants
    # What will be released is compiled from nothing that an earlier run left.
    scope = f"run{os.environ.get('GITHUB_RUN_ID', '')}-" if channel == "test" else ""
    builds = _grouped(variants, lambda variant: runner_of(loaded, variant))
    home = {variant.name: name for name, group in builds.items() for variant in group}

    def job(name: str, group: list[Variant], runner: str) -> PlannedJob:
        homes = {home[variant.name] for variant in group}
        artifacts = f"wheels-*-{homes.pop()}.built" if len(homes) == 1 else "wheels-*"
        only = ",".join(variant.name for variant in group)
        return PlannedJob(name, runner_labels(runner), only, artifacts, f"{loaded.name}-{scope}{name}.")

    if resume:
        left = {name for file in resume.rglob("*.txt") for name in file.read_text().split()}
        builds = {name: rest for name, group in builds.items() if (rest := [v for v in group if v.name in left])}
    on_gpus = [v for v in variants if v.settings.gpu_runner and v.accelerator and v.accelerator.kind != "cpu"]
    is_foreign = event.pull_request and event.pull_request.is_from_a_fork
    tests = _grouped([] if is_foreign else on_gpus, lambda variant: variant.settings.gpu_runner)
    return Plan(
        channel,
        datetime.datetime.now(datetime.UTC).date(),
        event.tag.removeprefix("v").partition("-rc")[0] if channel == "test" else "",
        not is_pull_request,
        [job(name, group, runner_of(loaded, group[0])) for name, group in builds.items()],
        [job(name, group, group[0].settings.gpu_runner) for name, group in tests.items()],
    )


def require_wheels(plan: Plan, wheel_dir: Path) -> None:
    """One of each planned variant, with the version that the tag promises."""
    from wheelyard import manifest

    found = set()
    for path in wheel_dir.rglob("*.whl"):
        name, variant = WheelName.of(path), manifest.of_wheel(path).variant
        if plan.version and parse_version(name.version.public, "") != parse_version(plan.version, "the tag"):
            raise FaultError(
                f"the tag is for {plan.version}, and {path.name} is not", "Make them agree, and tag again."
            )
        # A pure wheel serves every Python and platform.
        found.add(tuple(variant.split("-")[1:-1]) if name.platform_tags == ("any",) else variant)
    planned = (name for job in plan.build for name in job.only.split(","))
    if missing := [name for name in planned if found.isdisjoint({name, tuple(name.split("-")[1:-1])})]:
        raise FaultError(f"{wheel_dir} has no wheel of {listing(missing)}", "Run their build jobs again.")


def _asks_for_all(settings: CiSettings, labels: set[str]) -> bool:
    wanted = settings.all_label.lower()
    unknown = labels - {wanted, *map(str.lower, (*settings.labels, *settings.implied_labels))}
    for label in difflib.get_close_matches(wanted, unknown, cutoff=0.9):
        raise InputError(
            f"nothing is known by the label {label}", f"Did you mean {wanted}? If not, list it in `ci.labels`."
        )
    return wanted in labels


def _channel(project: Project, event: Event) -> Channel:
    if not event.tag:
        return "nightly" if event.name == "schedule" else project.config.ci.channel
    if not (candidate := _CANDIDATE.fullmatch(event.tag)):
        raise InputError(f"the tag {event.tag} is not a release candidate's", "Name it like v1.2.0-rc1.")
    stated = project.stated_version
    if stated and parse_version(parse_version(stated, str(project.root)).base_version, "") != parse_version(
        candidate[1], ""
    ):
        raise InputError(
            f"the tag is {event.tag}, and the project's version is {stated}", "Make them agree, and tag again."
        )
    return "test"


def _grouped(variants: list[Variant], runner: Callable[[Variant], str]) -> dict[str, list[Variant]]:
    """Variants that differ only in Python share a job, and so its compiler cache. Past GitHub's limit, more do."""
    by_runner: dict[str, dict[str, list[Variant]]] = {}
    for variant in variants:
        by_runner.setdefault(runner(variant), {}).setdefault(variant.family, []).append(variant)
    if len(by_runner) > GITHUB_JOB_LIMIT:
        raise InputError(f"the variants need {len(by_runner)} runners", f"GitHub's limit is {GITHUB_JOB_LIMIT} jobs.")
    size = 1
    while sum(-(-len(groups) // size) for groups in by_runner.values()) > GITHUB_JOB_LIMIT:
        size += 1
    jobs: dict[str, list[Variant]] = {}
    for label, groups in by_runner.items():
        names = list(groups)
        for start in range(0, len(names), size):
            name = names[start]
            name += f".{hashlib.sha256(label.encode()).hexdigest()[:6]}" if name in jobs else ""
            jobs[name] = [variant for part in names[start : start + size] for variant in groups[part]]
    return jobs
