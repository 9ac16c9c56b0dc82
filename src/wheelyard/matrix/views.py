"""The matrix as data for other tools."""

import datetime

import msgspec

from wheelyard.config.project import Project
from wheelyard.matrix.variant import Channel, Variant
from wheelyard.wheel.name import parse_version

GITHUB_JOB_LIMIT = 256


class Row(msgspec.Struct, frozen=True):
    name: str
    python: str
    torch: str | None
    accelerator: str | None
    platform: str
    abi3: str | None
    torch_stable_abi: str | None
    gpu_archs: tuple[str, ...]
    label: str
    version: str | None
    """None if only the project's backend knows it."""
    runner: str


def rows(project: Project, variants: list[Variant], channel: Channel) -> list[Row]:
    stated = project.stated_version
    own = parse_version(stated, str(project.root)) if stated else None
    today = datetime.datetime.now(datetime.UTC).date()
    by_label = {variant.label: variant for variant in variants}
    versions = {
        label: str(variant.version(own, channel, today)) if own else None for label, variant in by_label.items()
    }
    return [
        Row(
            variant.name,
            str(variant.python),
            variant.torch,
            str(variant.accelerator) if variant.accelerator else None,
            str(variant.platform),
            str(variant.abi3) if variant.abi3 else None,
            variant.stable_torch,
            variant.gpu_archs,
            label := variant.label,
            versions[label],
            runner_of(project, variant),
        )
        for variant in variants
    ]


def runner_of(project: Project, variant: Variant) -> str:
    support = project.catalog.platforms.get(str(variant.platform))
    return variant.settings.runner or (support.runner if support else "self-hosted")


def runner_labels(runner: str) -> list[str]:
    """A runner is chosen by one label, or by several with commas between them."""
    return [label.strip() for label in runner.split(",")]


def github_matrices(jobs: list[Row]) -> list[dict[str, list[Row]]]:
    return [{"include": jobs[start : start + GITHUB_JOB_LIMIT]} for start in range(0, len(jobs), GITHUB_JOB_LIMIT)]
