"""A spec in the style of Fedora's Python packaging guidelines."""

import math
import re
from pathlib import Path

from packaging.version import Version

from wheelyard.config.model import RpmSwitch
from wheelyard.config.project import Project
from wheelyard.config.sources import Sources
from wheelyard.generate.output import render
from wheelyard.matrix.defaults import torch_requirements
from wheelyard.rpm import text
from wheelyard.wheel.facts import ProjectFacts

_NAME = r"[A-Za-z0-9][\w.+-]*"
_GB_FOR_EACH_JOB = 4


def package_name(project: Project) -> str:
    return text.checked(project.config.rpm.name or f"python-{project.name}", _NAME, "a package's name")


def render_spec(
    project: Project, facts: ProjectFacts, version: Version, archive: str, patches: list[str], earlier: Path
) -> str:
    """The changelog keeps the date that the `earlier` spec has for this version."""
    settings, config = project.config.rpm, project.config
    release = f"{text.rpm_version(version)}-{text.checked(settings.release, r'[0-9][A-Za-z0-9.]*', 'a release')}"
    old = earlier.read_text(encoding="utf-8", errors="replace") if earlier.is_file() else ""
    dated = re.search(rf"^\* (\w{{3}} \w{{3}} \d\d \d{{4}}) .* - {re.escape(release)}$", old, re.MULTILINE)
    switches = {name: (f"USE_{name}", switch) for name, switch in settings.switches.items()}
    switches |= {
        f"system_{name}": (f"USE_SYSTEM_{name}", RpmSwitch(build_requires=needs))
        for name, needs in settings.system_libraries.items()
    }
    sources = Sources(project)
    compilers = ["gcc"] + ["gcc-c++"] * bool(sources.with_suffix(".cc", ".cpp", ".cxx", ".cu", ".hip"))
    compilers += ["cmake", "ninja-build"] * (project.root / "CMakeLists.txt").is_file()
    return render(
        "fedora.spec.j2",
        text=text,
        name=package_name(project),
        project=project.name,
        version=text.rpm_version(version),
        release=release,
        facts=facts,
        license=settings.license or facts.license,
        packager=settings.packager or facts.author,
        date=dated[1] if dated else text.date_text(text.changelog_date()),
        source=text.checked(_source(project, version, archive), r"[\w:/.+~=?&#@-]+", "a source"),
        folder=archive.removesuffix(".tar.gz"),
        patches=patches,
        switches=[
            {
                "name": text.checked(name.lower().replace("-", "_"), r"[a-z]\w*", "a switch"),
                "variable": text.checked(
                    switch.variable or usual.upper().replace("-", "_"), r"[A-Za-z_]\w*", "a variable"
                ),
                "default": int(switch.default),
                "needs": [*map(text.dependency, switch.build_requires)],
            }
            for name, (usual, switch) in switches.items()
        ],
        needs=[*compilers, *map(text.dependency, settings.build_requires)],
        keep={
            text.checked(name, r"\w[\w.+-]*", "a folder in third_party"): _bundled(v)
            for name, v in (settings.keep or {}).items()
        },
        prunes=settings.keep is not None,
        env={text.checked(name, r"[A-Za-z_]\w*", "a variable"): value for name, value in config.env.items()},
        before_build=config.before_build,
        settings=[
            # They are a macro's arguments, which rpm expands again, so no escape would last.
            text.checked(f"{k}={v}", r"[\w.,:;/=+@-]+", "a config setting")
            for k, values in config.config_settings.items()
            for v in ([values] if isinstance(values, str) else values)
        ],
        gigabytes=math.ceil(config.memory_per_job)
        or (_GB_FOR_EACH_JOB if project.name == "torch" or torch_requirements(project) is not None else 1),
        modules=[
            text.checked(m, r"\w[\w.-]*", "a module") for m in settings.modules or [project.name.replace("-", "_")]
        ],
        scripts=[text.checked(name, _NAME, "a command") for name in project.table("project").get("scripts", ())],
        has_licence_file=any(project.root.glob("LICEN[CS]E*")) or any(project.root.glob("COPYING*")),
    )


def _source(project: Project, version: Version, archive: str) -> str:
    url = project.config.rpm.source.replace("{version}", str(version))
    return archive if not url else url if url.endswith(f"/{archive}") else f"{url}#/{archive}"


def _bundled(version: str) -> str:
    return version and " = " + text.checked(version, r"[\w.+~^]+", "a version")
