"""Sends each variant to its container or machine."""

import datetime
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from wheelyard.build.pipeline import Built
from wheelyard.build.schedule import TIME_LIMIT, BuildFailed, BuildOptions, build_wheels, time_is_up
from wheelyard.config.model import ImageSettings
from wheelyard.config.project import BUILD_FILES, Project
from wheelyard.elsewhere.container import run_in_container
from wheelyard.elsewhere.engine import Engine
from wheelyard.elsewhere.images import ensure_image
from wheelyard.elsewhere.parcel import Parcel
from wheelyard.elsewhere.ssh import host_of, run_over_ssh
from wheelyard.errors import InputError, WheelyardError, listing
from wheelyard.files import scratch_dir
from wheelyard.generate.imagename import is_pytorch_name
from wheelyard.generate.images import context_of
from wheelyard.generate.imagespec import REFERENCE, builder_name, default_builder, resolve_image
from wheelyard.matrix.axes import Platform
from wheelyard.matrix.expand import expand
from wheelyard.matrix.variant import Variant
from wheelyard.progress import SILENT, Progress

CONFIGURED = "configured"


def build_elsewhere(
    project: Path | str = ".",
    wheel_dir: Path | str = "wheelhouse",
    options: BuildOptions | None = None,
    *,
    container: str | None = None,
    on: str = "",
    progress: Progress = SILENT,
) -> list[Built]:
    """`build_wheels`, on the machine `on`, or in a container, or both.

    An empty `container` stands for each variant's `image`, or else for a builder that fits it. With `configured`,
    the variants that have no `image` are built outside any container.
    """
    if container and any(Path(container, name).is_file() for name in BUILD_FILES):
        raise InputError(f"{container} is a project, not an image", "Name the project before --container.")
    options = options or BuildOptions()
    options = replace(options, date=options.date or datetime.datetime.now(datetime.UTC).date())
    loaded, folder = Project(project, options.config), Path(wheel_dir)
    loaded.require_build_files()
    if on:
        host_of(on)
        with scratch_dir() as scratch:
            more = [] if container is None else [f"--container={container}"]
            parcel = Parcel(scratch, loaded, folder, options, is_leaving=True)
            if parcel.withheld:
                progress.note(host_of(on), f"not sent, as they may hold credentials: {listing(parcel.withheld, 20)}")
            return run_over_ssh(on, parcel, more, progress)
    if container is None:
        return build_wheels(project, folder, options, progress=progress)
    return _Containers(loaded, folder, options, progress).build(container)


class _Containers:
    def __init__(self, project: Project, wheel_dir: Path, options: BuildOptions, progress: Progress) -> None:
        self._project, self._wheel_dir, self._options, self._progress = project, wheel_dir, options, progress
        self._deadline = None if options.time_limit is None else time.monotonic() + options.time_limit

    def build(self, chosen: str) -> list[Built]:
        built: list[Built] = []
        failures: dict[str, WheelyardError] = {}
        unfinished: list[str] = []
        for image, variants in self._by_image(chosen).items():
            if TIME_LIMIT in failures or (failures and not self._options.keep_going):
                unfinished += [variant.name for variant in variants]
                continue
            try:
                built += self._executor(image, variants[0])(self._options_for(variants, image))
            except BuildFailed as failed:
                built, failures, unfinished = (
                    built + failed.built,
                    failures | failed.failures,
                    unfinished + failed.unfinished,
                )
            except WheelyardError as error:
                failures[image or "this machine"] = error
        if failures:
            raise BuildFailed(failures, built, unfinished)
        return built

    def _by_image(self, chosen: str) -> dict[str, list[Variant]]:
        options, here = self._options, Platform.parse(f"linux-{Platform.running().machine}")
        groups: dict[str, list[Variant]] = {}
        variants = expand(self._project, options.only, pull_request=options.pull_request).variants
        for variant in variants:
            is_linux = variant.platform.system == "linux" or not self._project.config.platforms
            image = chosen if chosen not in ("", CONFIGURED) else variant.settings.image
            if chosen == CONFIGURED and not (image and is_linux):
                groups.setdefault("", []).append(variant)
            elif is_linux and (image or options.only or Platform.parse(f"linux-{variant.platform.machine}") == here):
                groups.setdefault(image or builder_name(variant), []).append(variant)
        if not groups:
            raise InputError(f"no container here can build {listing(variant.name for variant in variants)}")
        return groups

    def _options_for(self, variants: list[Variant], image: str) -> BuildOptions:
        config, names = self._project.config, [variant.name for variant in variants]
        # An axis that the config leaves open is the container's own.
        if image and not config.python:
            names = [f"*-{variant.family}" for variant in variants]
        if image and not config.platforms:
            names = [f"{name.rpartition('-')[0]}-*" for name in names]
        left = self._deadline and self._deadline - time.monotonic()
        if left is not None and left < 1:
            raise BuildFailed({TIME_LIMIT: time_is_up()}, [], [variant.name for variant in variants])
        return replace(self._options, only=names, pull_request=False, time_limit=left)

    def _executor(self, image: str, variant: Variant) -> Callable[[BuildOptions], list[Built]]:
        if not image:
            return partial(build_wheels, self._project.root, self._wheel_dir, progress=self._progress)
        engine = Engine()
        reference = self._reference(engine, image, variant)

        def run(options: BuildOptions) -> list[Built]:
            with scratch_dir() as scratch:
                parcel = Parcel(scratch, self._project, self._wheel_dir, options)
                return run_in_container(engine, reference, parcel, self._progress)

        return run

    def _reference(self, engine: Engine, name: str, variant: Variant) -> str:
        project = self._project
        known = {builder_name(variant): default_builder(variant)} | project.config.images
        if name in known or is_pytorch_name(name):
            image = resolve_image(project, expand(project).variants, name, known.get(name, ImageSettings()))
            context = context_of(project, image)
            ensure_image(engine, context, self._progress)
            return context.reference
        if not REFERENCE.fullmatch(name):
            raise InputError(f"{name!r} is neither one of the config's `images` nor an image's reference")
        return name
