"""Settles what goes into each of a project's images, and refuses a mix that cannot work."""

import re
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
from packaging.requirements import InvalidRequirement, Requirement

from wheelyard.catalog.accelerator import CPU, Accelerator
from wheelyard.catalog.components import Recipe, System, known_components
from wheelyard.catalog.releases import numbers, series_of
from wheelyard.config.model import ImageSettings
from wheelyard.config.project import Project, slug
from wheelyard.errors import InputError, suggest
from wheelyard.generate.imagename import is_pytorch_name, parse_image_name
from wheelyard.matrix.axes import Platform, Python
from wheelyard.matrix.variant import Variant
from wheelyard.provision.conda import subdir_of
from wheelyard.provision.pythons import conda_spec

DOCKER_MACHINES = {"x86_64": "amd64", "aarch64": "arm64", "s390x": "s390x"}
REFERENCE = re.compile(r"[a-z0-9][\w.:/@-]*", re.ASCII)
_TOOLKITS = {"cuda": "cuda", "rocm": "rocm", "xpu": "oneapi"}
_DEFAULT_SYSTEMS = {"builder": "almalinux8"}
_DEFAULT_PYTHON = "3.12"


class Part(msgspec.Struct, frozen=True):
    name: str
    version: str
    recipe: Recipe
    """With the image's values filled in."""


class Image(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: str
    system: System
    base: str
    machine: str
    accelerator: Accelerator
    parts: list[Part]
    packages: tuple[str, ...]
    requires: tuple[str, ...]
    index: str

    @property
    def slug(self) -> str:
        return slug(self.name)

    @property
    def platform(self) -> str:
        return f"linux/{DOCKER_MACHINES[self.machine]}"


def builder_name(variant: Variant) -> str:
    return f"builder-{variant.accelerator or CPU}-{variant.platform.machine}"


def default_builder(variant: Variant) -> ImageSettings:
    return ImageSettings(machine=variant.platform.machine, accelerator=str(variant.accelerator or CPU))


def project_images(project: Project, variants: list[Variant]) -> dict[str, Image]:
    """Those that the config names; if it names none, a builder for each accelerator and machine of the matrix."""
    wanted = {name: ImageSettings() for variant in variants if is_pytorch_name(name := variant.settings.image)}
    wanted |= project.config.images
    on_linux = [v for v in variants if v.platform.system == "linux" and not v.settings.image]
    wanted = wanted or {builder_name(variant): default_builder(variant) for variant in on_linux}
    images = {name: resolve_image(project, variants, name, settings) for name, settings in wanted.items()}
    if len({image.slug for image in images.values()} - {""}) < len(images):
        raise project.mistake("images", "their names must differ in letters or digits")
    return images


def resolve_image(project: Project, variants: list[Variant], name: str, given: ImageSettings) -> Image:
    parsed, known = parse_image_name(name, project.catalog), known_components()
    refuse = partial(project.mistake, f"images.{name}")
    stated = {key: value for key, value in msgspec.structs.asdict(given).items() if value}
    added = {key: getattr(parsed, key) + getattr(given, key) for key in ("components", "requires")}
    settings = msgspec.structs.replace(parsed, **stated | added)
    kind = settings.kind or "builder"
    os_name = settings.os.lower() or _DEFAULT_SYSTEMS.get(kind, "noble")
    machine = Platform.parse(f"linux-{settings.machine or 'x86_64'}").machine
    accelerator = Accelerator.parse(settings.accelerator or "cpu")
    if os_name not in known.systems:
        raise refuse(f"the system {os_name!r} is not known", suggest(os_name, known.systems))
    if machine not in DOCKER_MACHINES:
        raise refuse(f"the machine {machine!r} is not known", suggest(machine, DOCKER_MACHINES))
    if not accelerator:
        raise refuse(f"{settings.accelerator!r} is not an accelerator", "Write one like cpu, cu130, rocm7.2 or xpu.")
    system = known.systems[os_name]
    has_rocm = accelerator.kind == "rocm" and kind != "runtime"
    base = settings.base or (system.rocm_base.replace("@rocm@", accelerator.version) if has_rocm else system.base)
    if not base:
        raise refuse(f"AMD has no ROCm image of {os_name}", "Choose another `os`, or name a `base` that has ROCm.")
    _refuse_odd_text(settings, kind, base, refuse)
    composer = _Composer(project, variants, kind, os_name, machine, accelerator, refuse)
    return Image(
        name=name,
        kind=kind,
        system=system,
        base=base,
        machine=machine,
        accelerator=accelerator,
        parts=list(composer.parts(settings)),
        packages=settings.packages,
        requires=settings.requires,
        index=settings.index,
    )


def _refuse_odd_text(settings: ImageSettings, kind: str, base: str, refuse: Callable[..., InputError]) -> None:
    if not REFERENCE.fullmatch(base):
        raise refuse(f"{base!r} is not an image's reference")
    for package in settings.packages:
        if not re.fullmatch(r"\w[\w.+:=~-]*", package, re.ASCII):
            raise refuse(f"{package!r} is not a package's name")
    if settings.index and not re.fullmatch(r"https?://[^\s@]+", settings.index):
        raise refuse("`index` must be an http or https URL with no credentials, which the image would keep")
    if kind == "runtime" and not settings.requires:
        raise refuse("a runtime image has nothing to run", 'Set `requires`, like "mypkg==1.2.0+cu130.torch2.14".')
    for line in settings.requires:
        try:
            specifiers = Requirement(line).specifier
        except InvalidRequirement:
            specifiers = None
        if specifiers is None or not line.isprintable() or re.search(r"://[^/\s]+@", line):
            raise refuse("`requires` must hold requirements, with no credentials in them")
        if kind == "runtime" and not any(s.operator in ("==", "===") and "*" not in s.version for s in specifiers):
            raise refuse(f"{line} is not exact", "The tag derives from the contents, so name one version with ==.")


class _Composer:
    def __init__(
        self,
        project: Project,
        variants: list[Variant],
        kind: str,
        system: str,
        machine: str,
        accelerator: Accelerator,
        refuse: Callable[..., InputError],
    ) -> None:
        self._project, self._variants, self._kind, self._refuse = project, variants, kind, refuse
        self._system, self._machine, self._accelerator = system, machine, accelerator
        self._known = known_components()
        self._cuda = project.catalog.cuda.get(accelerator.version) if accelerator.kind == "cuda" else None
        if accelerator.kind == "cuda" and not self._cuda:
            raise refuse(f"CUDA {accelerator.version} is not known", suggest(accelerator.version, project.catalog.cuda))

    def parts(self, settings: ImageSettings) -> Iterator[Part]:
        toolkit = _TOOLKITS.get(self._accelerator.kind) if self._kind != "runtime" else None
        wanted = dict.fromkeys(filter(self._is_possible, self._known.usual[self._kind]), "")
        wanted |= {toolkit: ""} if toolkit else {}
        for text in settings.components:
            match = re.fullmatch(r"(no )?([a-z]+)[ =]*(\d[\d.]*)?", " ".join(text.lower().split()))
            if match and match[2] == "pytorch":
                wanted |= dict.fromkeys(filter(self._is_possible, self._known.pytorch), "")
            elif not match or match[2] not in self._known.components:
                raise self._refuse(f"the component {text!r} is not known", suggest(text, self._known.components))
            elif match[1]:
                wanted.pop(match[2], None)
            else:
                wanted[match[2]] = match[3] or ""
        if settings.requires and "python" not in wanted:
            raise self._refuse("`requires` needs the component python")
        for name, version in wanted.items():
            versions = self._pythons(settings, version) if name == "python" else [self._version(name, version)]
            yield from (self._part(name, one) for one in versions)

    def _is_possible(self, name: str) -> bool:
        is_unpaired = self._cuda and name in ("cudnn", "nccl", "cusparselt") and name not in self._cuda.components
        return not is_unpaired and self._recipe(name, self._version(name, "")) is not None

    def _recipe(self, name: str, version: str) -> Recipe | None:
        where = (self._system, self._machine, self._accelerator.kind, version)
        return next((recipe for recipe in self._known.components[name] if recipe.fits(*where)), None)

    def _pythons(self, settings: ImageSettings, version: str) -> list[str]:
        own = self._project.config.python and [str(python) for python in sorted({v.python for v in self._variants})]
        usual = list(own or [_DEFAULT_PYTHON])[: None if self._kind == "builder" else 1]
        pythons, known = [], sorted({*usual, *(p for r in self._project.catalog.torch.values() for p in r.python)})
        for text in [version] if version else settings.python or usual:
            if not (python := Python.parse(text)) or str(python) not in known:
                raise self._refuse(f"Python {text!r} is not known", suggest(text, known))
            pythons.append(str(python))
        return list(dict.fromkeys(pythons))

    def _version(self, name: str, asked: str) -> str:
        known, cuda = self._known, self._cuda
        if name == "gcc":
            gcc = (asked or str(min(int(known.systems[self._system].gcc), cuda.newest_gcc if cuda else 99))).split(".")[
                0
            ]
            if cuda and not (cuda.oldest_gcc or 0) <= int(gcc) <= cuda.newest_gcc:
                raise self._refuse(
                    f"CUDA {self._accelerator.version} cannot use gcc {gcc}", f"Its newest is {cuda.newest_gcc}."
                )
            return gcc
        if name in ("cuda", "rocm"):
            if asked not in ("", self._accelerator.version):
                raise self._refuse(f"{name} {asked} is not its accelerator, {self._accelerator}", "Set `accelerator`.")
            return self._accelerator.version
        if name == "oneapi":
            torches = {series_of(variant.torch or "") for variant in self._variants} & known.oneapi.keys()
            return asked or known.oneapi[max(torches or known.oneapi, key=numbers)]
        usual = (cuda and cuda.components.get(name)) or known.components[name][0].version
        # NVIDIA's Python package leaves out the build number.
        usual = ".".join(usual.split(".")[:3]) if name == "cusparselt" else usual
        if cuda and name in cuda.components and asked and "." not in asked and not usual.startswith(f"{asked}."):
            raise self._refuse(
                f"CUDA {self._accelerator.version} goes with {name} {usual}, not {asked}", "Give a whole version."
            )
        return usual if f"{usual}.".startswith(f"{asked}.") or not asked else asked

    def _part(self, name: str, version: str) -> Part:
        recipe, accelerator, cuda = self._recipe(name, version), self._accelerator, self._cuda
        if not recipe:
            where = f"{self._system} on {self._machine} with {accelerator}"
            raise self._refuse(
                f"there is no {f'{name} {version}'.strip()} for {where}", "Leave it out, or change those."
            )
        if not version and "@version@" in recipe.check:
            raise self._refuse(f"the catalog has no version of {name} for {accelerator}", f"Write `{name} VERSION`.")
        if name == "cuda" and not (cuda and cuda.runfile):
            raise self._refuse(
                f"the catalog knows no installer of CUDA {version}", "Add its `runfile` through `catalog`."
            )
        runfile, python = cuda.runfile if cuda else {}, Python.parse(version) if name == "python" else None
        suffix = "_sbsa" * (self._machine == "aarch64")
        values = {
            "prefix": recipe.prefix,
            "name": name,
            "version": version,
            "series": version.removesuffix("t"),
            "python-spec": conda_spec(python) if python else "",
            "subdir": subdir_of(self._machine),
            "cuda-major": str(accelerator.cuda_major),
            "cuda-digits": accelerator.version.replace(".", ""),
            "toolkit": runfile.get("toolkit", ""),
            "runfile": f"cuda_{runfile.get('toolkit')}_{runfile.get('driver')}_linux{suffix}.run",
        }
        text = msgspec.json.encode(recipe).decode()
        for key, value in values.items():
            if not re.fullmatch(r"[\w ./@*-]*", value):
                raise self._refuse(f"the catalog's {value!r} is not a version")
            text = text.replace(f"@{key}@", value)
        return Part(name, version, msgspec.json.decode(text, type=Recipe))
