"""GitHub workflows that only call the CLI. The matrix is planned in each run, so they do not grow with it."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from wheelyard.catalog.datafile import read_data
from wheelyard.config.project import Project
from wheelyard.generate.imagespec import project_images
from wheelyard.generate.output import Generated, refuse_unsafe_text, render, settle
from wheelyard.matrix.expand import expand
from wheelyard.matrix.variant import Variant
from wheelyard.matrix.views import runner_labels, runner_of

_HOSTED_MINUTES, _SELF_HOSTED_MINUTES = 6 * 60, 5 * 24 * 60
# For fetching tools before the build's own clock starts, and for saving the cache and the wheels after it.
_SPARE_MINUTES = 30
_MOST_ROUNDS = 8
_CRON = re.compile(r"[\d*,/-]+( [\dA-Za-z*,/-]+){4}")


def generate_workflows(
    project: Path | str = ".", *, config: Path | str | None = None, check: bool = False, force: bool = False
) -> Generated:
    loaded = Project(project, config)
    root, ci, variants = loaded.repository, loaded.config.ci, expand(loaded).variants
    _refuse_mistakes(loaded, variants)
    paths = {
        name: workflow_path(loaded, suffix)
        for name, suffix in (("wheels", ""), ("promote", "-promote"), ("images", "-images"))
    }
    machines = sorted({i.machine for i in project_images(loaded, variants).values()}) if ci.registry else []
    wanted = {"wheels": True, "promote": bool(ci.index), "images": bool(machines)}
    values = {
        "ci": ci,
        "name": loaded.name,
        "stated_name": loaded.stated_name,
        "wide_labels": _wide_labels(loaded),
        "actions": read_data("actions.toml"),
        "project": '"$PROJECT"' + ' --config "$CONFIG"' * bool(config),
        "places": _places(loaded, config),
        "runner": runner_labels(ci.runner),
        "is_s3": ci.index.startswith("s3://"),
        "time_limit": ci.minutes - min(_SPARE_MINUTES, ci.minutes // 4),
        "needs_history": loaded.stated_version is None,
        "has_gpus": any(variant.settings.gpu_runner for variant in variants),
        "in_containers": any(variant.settings.image for variant in variants),
        "registry": ci.registry.partition("/")[0],
        "torch_index": loaded.config.torch_index,
        "max_size": loaded.config.check.max_size,
        "image_runners": _image_runners(loaded, machines),
        "docker_folder": (loaded.root / "docker").relative_to(root).as_posix(),
    }
    bodies = {path: render(f"{name}.yml.j2", **values) for name, path in paths.items() if wanted[name]}
    return settle("workflows", root, bodies, paths.values(), check=check, force=force)


def workflow_path(project: Project, suffix: str = "") -> Path:
    stem = "wheelyard" if project.root == project.repository else f"wheelyard-{project.name}"
    return project.repository / ".github/workflows" / f"{stem}{suffix}.yml"


def _wide_labels(project: Project) -> list[str]:
    """Those that ask for the whole matrix, themselves or through others."""
    ci = project.config.ci
    labels, implied = {ci.all_label.lower()}, {k.lower(): {*map(str.lower, v)} for k, v in ci.implied_labels.items()}
    while more := {label for label, brings in implied.items() if brings & labels} - labels:
        labels |= more
    for label in (label for label in labels if not re.fullmatch(r"[\w ./+-]+", label)):
        raise project.mistake("ci", f"the label {label!r} cannot stand in a workflow", "Use letters, digits and ./+-_")
    return sorted(labels)


def _is_cron(line: str) -> bool:
    ranges = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))
    return bool(_CRON.fullmatch(line)) and all(
        low <= int(number) <= high
        for field, (low, high) in zip(line.split(), ranges, strict=True)
        for number in re.findall(r"(?<![/\d])\d+", field)
    )


def _places(project: Project, config: Path | str | None) -> dict[str, str]:
    def inside(path: Path) -> str:
        if not path.is_relative_to(project.repository) or "${{" in str(path) or not str(path).isprintable():
            raise project.mistake("ci", f"a workflow cannot read {path}", "Keep the config in the repository.")
        return f"./{path.relative_to(project.repository).as_posix()}".removesuffix("/.")

    return {"PROJECT": inside(project.root)} | ({"CONFIG": inside(Path(config).resolve())} if config else {})


def _image_runners(project: Project, machines: list[str]) -> list[dict[str, str]]:
    return [{"machine": m, "runner": project.catalog.platforms[f"linux-{m}"].runner} for m in machines]


def _refuse_mistakes(project: Project, variants: list[Variant]) -> None:
    ci = project.config.ci
    texts = {f"ci.{key.replace('_', '-')}": value for key, value in msgspec.structs.asdict(ci).items()}
    for key, text in (texts | {"torch-index": project.config.torch_index}).items():
        if isinstance(text, str):
            refuse_unsafe_text(project, key, text, "${{")
    if not ci.install.strip():
        fix = 'wheelyard is not on PyPI. Set it like ci.install = "git+https://example.org/wheelyard@v1".'
        raise project.mistake("ci.install", "it is missing", fix)
    if ci.index.startswith("s3://") and not ci.aws_role:
        raise project.mistake("ci.aws-role", "it is missing", "Name the role that may write to the bucket.")
    hosted = {support.runner for support in project.catalog.platforms.values()} - {"self-hosted"}
    if (
        ci.index
        and not ci.index.startswith("s3://")
        and (urlsplit(ci.index).scheme or ci.runner in hosted or ci.index[0] != "/")
    ):
        fix = "Write s3://BUCKET/PREFIX, or an absolute folder on a `ci.runner` of your own."
        raise project.mistake("ci.index", f"{ci.index} would not outlast the job", fix)
    if ci.pypi and not ci.index:
        raise project.mistake("ci.pypi", "PyPI gets its wheels from the index", "Set `ci.index`.")
    for key, choice, present in (
        ("accelerator", ci.pypi_accelerator, {variant.accelerator for variant in variants}),
        ("torch", ci.pypi_torch, {variant.torch for variant in variants if not variant.stable_torch}),
    ):
        if ci.pypi and not choice and len(present) > 1:
            raise project.mistake(f"ci.pypi-{key}", f"PyPI takes one {key}, and the matrix has several", "Name one.")
    if ci.nightly and not _is_cron(ci.nightly):
        raise project.mistake("ci.nightly", f"{ci.nightly!r} is not a cron line", "Write five fields, like 17 7 * * *.")
    most = _HOSTED_MINUTES if any(runner_of(project, v) in hosted for v in variants) else _SELF_HOSTED_MINUTES
    if not 4 <= ci.minutes <= most:
        raise project.mistake("ci.minutes", f"it must lie between 4 and {most}, GitHub's limit", "Raise `ci.rounds`.")
    if not 1 <= ci.rounds <= _MOST_ROUNDS:
        raise project.mistake("ci.rounds", f"it must lie between 1 and {_MOST_ROUNDS}")
