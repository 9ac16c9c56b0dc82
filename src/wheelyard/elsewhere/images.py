"""Makes a project's images present, building only those whose tags exist nowhere."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from wheelyard.config.project import Project
from wheelyard.elsewhere.engine import Engine
from wheelyard.errors import InputError, suggest
from wheelyard.files import scratch_dir
from wheelyard.generate.images import HELPER, Context, context_of
from wheelyard.generate.imagespec import project_images
from wheelyard.matrix.axes import Platform
from wheelyard.matrix.expand import expand
from wheelyard.progress import SILENT, Progress


class ImageState(msgspec.Struct, frozen=True):
    name: str
    reference: str
    how: str
    """`present`, `pulled`, `built`, `published` already or `pushed`; empty if nothing was asked of it."""


def build_images(
    project: Path | str = ".",
    *,
    config: Path | str | None = None,
    only: Sequence[str] = (),
    push: bool = False,
    dry_run: bool = False,
    progress: Progress = SILENT,
) -> list[ImageState]:
    """By default those for this machine. A dry run lists them all, and needs no container engine."""
    loaded = Project(project, config)
    images = project_images(loaded, expand(loaded).variants)
    for name in (name for name in only if name not in images):
        raise InputError(f"the project has no image {name!r}", suggest(name, images))
    if push and not loaded.config.ci.registry:
        raise loaded.mistake("ci.registry", "there is nowhere to push to", "Set it, like ghcr.io/acme.")
    here = Platform.parse(f"linux-{Platform.running().machine}").machine
    names = only or [name for name, image in images.items() if dry_run or image.machine == here]
    engine, states = None if dry_run else Engine(), []
    for context in (context_of(loaded, images[name]) for name in names):
        name, reference = context.image.name, context.reference
        if not engine:
            how = ""
        elif push and engine.is_published(reference):
            how = "published"
        else:
            how = ensure_image(engine, context, progress)
            if push:
                with progress.step(name, "Pushing"):
                    engine.push(reference, partial(progress.output, name))
                how = "pushed"
        states.append(ImageState(name, reference, how))
    return states


def ensure_image(engine: Engine, context: Context, progress: Progress) -> str:
    name, reference = context.image.name, context.reference
    if engine.has(reference):
        return "present"
    if not reference.startswith("localhost/") and engine.pull(reference):
        return "pulled"
    if context.tag != context.own_tag:
        fix = "Restore it in the registry, or remove it from `ci.image-tags`."
        raise InputError(f"{reference} is frozen, cannot be pulled, and is not what the config now builds", fix)
    with progress.step(name, f"Building {reference}"), scratch_dir() as folder:
        (folder / "Dockerfile").write_text(context.dockerfile, encoding="utf-8")
        (folder / HELPER).write_text(context.helper, encoding="utf-8")
        engine.build(folder, reference, context.image.platform, partial(progress.output, name))
    return "built"
