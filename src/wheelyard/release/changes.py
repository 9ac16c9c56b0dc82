"""Makes a branch cut's changes in a scratch checkout."""

import re
from collections.abc import Callable
from pathlib import Path

from packaging.version import Version

from wheelyard.ci.jobrecords import parse_job_records
from wheelyard.ci.pins import read_pins, verified, write_pin
from wheelyard.ci.testlists import parse_disabled_tests
from wheelyard.config.change import set_keys
from wheelyard.config.project import Project
from wheelyard.errors import InputError
from wheelyard.files import atomic_write
from wheelyard.generate.workflows import workflow_path
from wheelyard.release.text import matching, with_edit, with_references_moved
from wheelyard.support.git import index_entries
from wheelyard.web import read_source

_FROZEN = "ci-frozen"
_MARK = "Written by `wheelyard generate "


class Changes:
    """`project` lies in the scratch checkout, and `original` in the user's."""

    def __init__(self, project: Project, original: Project, config: Path | None, version: str) -> None:
        self._project, self._original, self._config, self._version = project, original, config, version
        self._top, self._branch = project.repository, f"release/{version}"
        self._files = [name for name, (mode, _) in index_entries(self._top).items() if mode.startswith("100")]
        self.warnings: list[str] = []
        self.created: list[Path] = []

    def make(self) -> None:
        self._move_references()
        self._freeze_pins()
        self._apply_own_edits()
        self._project = Project(self._project.root, self._config)
        generators = self._generators()
        self._change_config("workflows" in generators)
        self._regenerate(generators)
        if any(text.lower() == "nightly" for text in self._project.config.torch or ()):
            self.warnings.append("the branch still builds against torch's nightly; change that in `release.edits`")

    def _read(self, name: str) -> str:
        return (self._top / name).read_bytes().decode(errors="surrogateescape")

    def _rewrite(self, name: str, change: Callable[[str], str]) -> bool:
        old = self._read(name)
        if is_changed := (new := change(old)) != old:
            (self._top / name).write_bytes(new.encode(errors="surrogateescape"))
        return is_changed

    def _generators(self) -> set[str]:
        """Those whose files this project has."""
        root = self._project.root
        files = [
            workflow_path(self._project),
            root / "docker/docker-bake.hcl",
            *root.glob(".devcontainer/*/Dockerfile"),
        ]
        first_lines = (file.read_text("utf-8", "replace").partition("\n")[0] for file in files if file.is_file())
        return {line.partition(_MARK)[2].partition("`")[0] for line in first_lines if _MARK in line}

    def _move_references(self) -> None:
        settings, config = self._project.config.release, self._project.config_file.relative_to(self._top).as_posix()
        names = {name for glob in (*settings.files, config) for name in matching(self._files, glob)}
        names = {name for name in names if _MARK not in self._read(name)[:80]}
        for repository in settings.repositories:
            if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
                raise self._original.mistake("release.repositories", f"{repository!r} is not like owner/name")
            found = [
                self._rewrite(name, lambda text: with_references_moved(name, text, repository, self._branch))  # noqa: B023
                for name in names
            ]
            self.warnings += [f"nothing refers to {repository}@main"] * (not any(found))

    def _freeze_pins(self) -> None:
        for pin in read_pins(self._project):
            settings = self._project.config.pins.get(pin.name)
            if settings and settings.release:
                write_pin(pin.file, name := settings.release.replace("{version}", self._version))
                self.warnings.append(
                    f"{pin.name} must have {name}; `wheelyard ci pins verify` on the branch shows whether it does"
                )
                self.created.append(pin.file)
            elif settings and not pin.is_commit:
                found = verified(self._original, pin)
                if found.fault:
                    raise InputError(f"the pin {pin.name} cannot be frozen: {found.fault}")
                write_pin(pin.file, found.commit)
            elif not pin.is_commit:
                self.warnings.append(f"the pin {pin.name} stays at {pin.value}: the config has no repository for it")

    def _apply_own_edits(self) -> None:
        for number, edit in enumerate(self._project.config.release.edits):
            key = f"release.edits[{number}]"
            if not edit.find or not edit.files:
                raise self._original.mistake(key, "`files` and `find` cannot be empty")
            for glob in edit.files:
                if not (names := matching(self._files, glob)):
                    raise self._original.mistake(
                        key, f"no tracked file matches {glob}", "Paths start at the repository's top."
                    )
                matches = 0
                for name in names:
                    try:
                        is_config = self._top / name == self._project.config_file
                        text, count = with_edit(self._read(name), edit, self._version, is_config=is_config)
                    except (re.error, IndexError) as error:
                        raise self._original.mistake(key, f"it is not a regular expression: {error}") from None
                    self._rewrite(name, lambda _: text)  # noqa: B023
                    matches += count
                if not matches:
                    raise self._original.mistake(
                        key, f"{edit.find!r} is nowhere in {glob}", "Mend the edit, or remove it."
                    )

    def _change_config(self, has_workflows: bool) -> None:
        project, ci = self._project, self._project.config.ci
        changes: dict[tuple[str, ...], str] = {("ci", "channel"): "test"} if has_workflows or ci.install else {}
        for key, place, parse in (
            ("disabled-jobs", ci.disabled_jobs, parse_job_records),
            ("unstable-jobs", ci.unstable_jobs, parse_job_records),
            ("disabled-tests", ci.disabled_tests, parse_disabled_tests),
        ):
            if "://" in place:
                parse(data := read_source(place, Path()), place)
                changes["ci", key] = f"{_FROZEN}/{key}.{'json' if data.lstrip().startswith(b'{') else 'txt'}"
                self.created.append(project.config_file.parent / changes["ci", key])
                with atomic_write(self.created[-1]) as file:
                    file.write(data)
        if ci.registry:
            from wheelyard.generate.images import context_of
            from wheelyard.generate.imagespec import project_images
            from wheelyard.matrix.expand import expand

            images = project_images(project, expand(project).variants)
            changes |= {("ci", "image-tags", name): context_of(project, image).tag for name, image in images.items()}
        if changes:
            set_keys(project.config_file, changes)

    def _regenerate(self, generators: set[str]) -> None:
        from importlib import import_module

        for kind in sorted(generators):
            generate = getattr(import_module(f"wheelyard.generate.{kind}"), f"generate_{kind}")
            self.created += generate(self._project.root, config=self._config).files


def bump_version(project: Project, version: str) -> None:
    """To the next minor, with the same mark of being unreleased."""
    if not (stated := project.stated_version):
        raise InputError("the version is in neither pyproject.toml nor version.txt, so it cannot be bumped")
    own, cut = Version(stated), Version(version)
    if own.release[:2] <= cut.release:
        mark = re.sub(r"\d+", "0", own.public.removeprefix(own.base_version)) if own.is_prerelease else ""
        new = f"{cut.major}.{cut.minor + 1}{'.0' * (len(own.release) > 2)}{mark}"
        if "version" in project.table("project"):
            set_keys(project.root / "pyproject.toml", {("project", "version"): new}, in_config=False)
        else:
            file = project.root / "version.txt"
            file.write_bytes(file.read_bytes().replace(stated.encode(), new.encode()))
