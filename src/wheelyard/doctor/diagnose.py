"""Says in a sentence why an installed package fails."""

import platform
from collections.abc import Sequence
from pathlib import Path

import msgspec

from wheelyard import manifest
from wheelyard.check.findings import Finding
from wheelyard.check.subject import Files, Machine, Subject, Target
from wheelyard.check.surroundings import Surroundings
from wheelyard.check.verdict import Verdict, judge
from wheelyard.check.wheels import parse_target
from wheelyard.doctor.machine import describe_machine, find_gpus
from wheelyard.doctor.packages import Package, installed_packages
from wheelyard.errors import InputError, suggest
from wheelyard.interpreter import ask_interpreter
from wheelyard.linkage.host import HostFiles
from wheelyard.linkage.installed import Installed
from wheelyard.wheel.name import normalize


class PackageDiagnosis(msgspec.Struct, frozen=True):
    package: str
    version: str
    summary: str
    verdict: Verdict


class Diagnosis(msgspec.Struct, frozen=True):
    python: str
    glibc: str
    torch: str | None
    gpus: tuple[str, ...]
    driver: int | None
    packages: list[PackageDiagnosis]


def diagnose(
    package: str | None = None,
    *,
    python: Path | str | None = None,
    gpus: Sequence[str] = (),
    driver: str | int | None = None,
) -> Diagnosis:
    """Judge one installed package, or all that have binaries, against what this machine really has."""
    if platform.system() != "Linux":
        raise InputError("`doctor` knows only Linux's loader", "Run `wheelyard check` on the package's wheel.")
    interpreter = ask_interpreter(python)
    found_gpus, found_driver = find_gpus()
    target = parse_target(gpus or found_gpus, driver or found_driver)
    sites = list(dict.fromkeys(Path(path).resolve() for path in interpreter.paths))
    machine = describe_machine(interpreter, HostFiles())
    everything = installed_packages(sites)
    chosen = _named(package, everything, interpreter.executable) if package else [p for p in everything if p.libraries]
    with Surroundings() as surroundings:
        surroundings.sites = sites
        diagnoses = [_diagnose(one, surroundings, target, machine) for one in chosen]
        torch = surroundings.torch
    return Diagnosis(
        interpreter.executable, interpreter.glibc, str(torch) if torch else None, target.gpus, target.driver, diagnoses
    )


def _named(name: str, packages: list[Package], executable: str) -> list[Package]:
    """By the project's name, or else by the name that is imported."""
    top = name.partition(".")[0]
    found = [package for package in packages if package.project == normalize(name)] or [
        package for package in packages if any(file.startswith((f"{top}/", f"{top}.")) for file in package.files)
    ]
    if not found:
        known = [package.project for package in packages if package.libraries]
        hint = suggest(name, known) if known else ""
        raise InputError(
            f"{name} is not installed for {executable}", f"Name another interpreter with --python. {hint}".strip()
        )
    return found


def _diagnose(package: Package, surroundings: Surroundings, target: Target, machine: Machine) -> PackageDiagnosis:
    contents = package.contents()
    paths = {name: package.path_of(name) for name in contents.binaries}
    installed = Installed(package.name(machine.machine), str(package.site), paths, contents.binaries)
    recorded = manifest.Manifest.parse(package.info(manifest.FILE), package.project)
    subject = Subject(
        installed,
        package.metadata,
        recorded,
        contents,
        Files(package.files, package.open),
        surroundings,
        target,
        machine,
    )
    verdict = judge(subject, package.project, "both")
    summary = _sentence(verdict.errors) or (
        "nothing is wrong" if contents.binaries else "its RECORD lists no binaries to examine"
    )
    return PackageDiagnosis(package.project, package.metadata.get("Version"), summary, verdict)


def _sentence(errors: list[Finding]) -> str:
    """The cause comes first, and then one phrase for each rule that shows its effects."""
    briefs: dict[str, str] = {}
    for finding in sorted(errors, key=lambda finding: finding.rule != "torch-mismatch"):
        briefs.setdefault(finding.rule if finding.member else finding.brief, finding.brief)
    return "; ".join(list(briefs.values())[:3])
