"""Dockerfiles, the tags that derive from them, and a Bake file."""

import re
import shlex
from pathlib import Path

import msgspec
from packaging.requirements import Requirement

from wheelyard.config.project import Project
from wheelyard.generate.imagespec import REFERENCE, Image, project_images
from wheelyard.generate.output import Generated, fingerprint, render, settle
from wheelyard.matrix.expand import expand
from wheelyard.provision import conda

HELPER = "conda_install.py"


class Context(msgspec.Struct, frozen=True):
    """All that building an image reads."""

    image: Image
    dockerfile: str
    helper: str
    repository: str
    own_tag: str
    tag: str
    """The one to use: its own, unless the config has frozen another."""

    @property
    def reference(self) -> str:
        return f"{self.repository}:{self.tag}"


def context_of(project: Project, image: Image) -> Context:
    ci = project.config.ci
    dockerfile, helper = _dockerfile(image), Path(conda.__file__).with_name("conda_child.py").read_text("utf-8")
    own_tag = fingerprint(dockerfile + helper)
    repository = f"{ci.registry.rstrip('/').lower() or 'localhost'}/{project.name}-{image.slug}"
    context = Context(image, dockerfile, helper, repository, own_tag, ci.image_tags.get(image.name, own_tag))
    if not REFERENCE.fullmatch(context.reference) or "://" in repository:
        raise project.mistake(
            "ci", f"{context.reference!r} is not an image's reference", "Check `registry` and `image-tags`."
        )
    return context


def generate_images(
    project: Path | str = ".", *, config: Path | str | None = None, check: bool = False, force: bool = False
) -> Generated:
    loaded = Project(project, config)
    folder = loaded.root / "docker"
    contexts = [context_of(loaded, image) for image in project_images(loaded, expand(loaded).variants).values()]
    if not contexts:
        raise loaded.mistake("images", "there is none, and no Linux variant that needs one", "Name one.")
    bodies = {folder / f"{context.image.slug}.Dockerfile": context.dockerfile for context in contexts}
    bodies[folder / HELPER] = contexts[0].helper
    bodies[folder / "docker-bake.hcl"] = render("bake.hcl.j2", contexts=contexts)
    return settle("images", loaded.root, bodies, folder.glob("*.Dockerfile"), check=check, force=force)


def _dockerfile(image: Image) -> str:
    parts, manager = image.parts, image.system.manager
    packages = {
        *image.system.packages,
        *image.packages,
        *(p for part in parts for p in part.recipe.packages.get(manager, ())),
    }
    stages = {re.sub(r"\W", "-", p.name + p.version * (p.name == "python")): p for p in parts if p.recipe.script}
    # A free-threaded Python also answers to the plain name, so it must come later on PATH.
    pythons = [part for part in parts if part.name == "python"]
    ordered = [
        *pythons[:1],
        *sorted(pythons[1:], key=lambda p: p.version.endswith("t")),
        *(p for p in parts if p not in pythons),
    ]
    paths: dict[str, list[str]] = {"PATH": ["/opt/venv/bin"] * bool(image.requires)}
    for part in ordered:
        for name, folder in part.recipe.paths.items():
            paths.setdefault(name, []).append(folder)
    paths["PATH"].append("$PATH")
    compiler = next((part.recipe for part in parts if part.name == "gcc" and not part.recipe.script), None)
    return render(
        "Dockerfile.j2",
        image=image,
        packages=sorted(packages),
        stages=stages,
        compiler=compiler,
        subdir=conda.subdir_of(image.machine),
        helper=HELPER,
        python_stage=next((stage for stage, part in stages.items() if part.name == "python"), ""),
        python=pythons[0].recipe.prefix if pythons else "",
        install=shlex.join([*(["--default-index", image.index] if image.index else []), "--", *image.requires]),
        env={name: ":".join(folders) for name, folders in paths.items()}
        | {name: value for part in parts for name, value in part.recipe.env.items()},
        checks=[*(part.recipe.check for part in parts), *map(_requirement_check, image.requires)],
    )


def _requirement_check(line: str) -> str:
    wanted = Requirement(line)
    if wanted.specifier:
        return f"python -m pip install --no-cache-dir --dry-run --no-index {shlex.quote(str(wanted))}"
    return f"python -m pip show {wanted.name}"
