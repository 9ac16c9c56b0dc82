"""A development container for each of the project's accelerators."""

from pathlib import Path

import msgspec

from wheelyard.catalog.accelerator import CPU
from wheelyard.config.model import ImageSettings
from wheelyard.config.project import Project
from wheelyard.generate.images import HELPER, context_of
from wheelyard.generate.imagespec import Image, resolve_image
from wheelyard.generate.output import Generated, refuse_unsafe_text, settle
from wheelyard.matrix.expand import expand

_DEVICES = {
    "cuda": ["--gpus", "all"],
    "rocm": ["--device", "/dev/kfd", "--device", "/dev/dri"],
    "xpu": ["--device", "/dev/dri"],
}


def generate_devcontainer(
    project: Path | str = ".", *, config: Path | str | None = None, check: bool = False, force: bool = False
) -> Generated:
    """From the `images` whose kind is `dev`; if there are none, one for the CPU and one for each accelerator."""
    loaded = Project(project, config)
    variants, top = expand(loaded).variants, loaded.root / ".devcontainer"
    refuse_unsafe_text(loaded, "ci.install", loaded.config.ci.install, "${")
    wanted = {name: settings for name, settings in loaded.config.images.items() if settings.kind == "dev"}
    if not wanted:
        on_linux = [variant for variant in variants if variant.platform.system == "linux"]
        machines = {str(CPU): on_linux[0].platform.machine if on_linux else ""}
        for variant in on_linux:
            machines.setdefault(str(variant.accelerator or CPU), variant.platform.machine)
        wanted = {name: ImageSettings(kind="dev", accelerator=name, machine=on) for name, on in machines.items()}
    bodies: dict[Path, str] = {}
    for name, settings in wanted.items():
        context = context_of(loaded, resolve_image(loaded, variants, name, settings))
        folder = top / context.image.slug
        bodies |= {folder / "Dockerfile": context.dockerfile, folder / HELPER: context.helper}
        bodies[folder / "devcontainer.json"] = _definition(loaded, context.image)
    return settle("devcontainer", loaded.root, bodies, top.glob("*/*"), check=check, force=force)


def _definition(project: Project, image: Image) -> str:
    definition: dict[str, object] = {
        "name": f"{project.name} ({image.slug})",
        "build": {"dockerfile": "Dockerfile", "options": [f"--platform={image.platform}"]},
        "runArgs": _DEVICES.get(image.accelerator.kind, []),
        "mounts": [{"type": "volume", "source": "wheelyard-cache", "target": "/var/cache/wheelyard"}],
        "containerEnv": {"WHEELYARD_CACHE_DIR": "/var/cache/wheelyard", "UV_TOOL_BIN_DIR": "/usr/local/bin"},
    }
    if (install := project.config.ci.install) and any(part.name == "uv" for part in image.parts):
        definition["postCreateCommand"] = ["uv", "tool", "install", "--python", ">=3.11", "--", install]
    return msgspec.json.format(msgspec.json.encode(definition)).decode() + "\n"
