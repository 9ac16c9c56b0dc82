"""A binary RPM of a finished wheel, whose files rpmbuild leaves as they are."""

import datetime
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile
from packaging.version import Version

from wheelyard import process
from wheelyard.config.model import RpmSettings
from wheelyard.errors import FaultError, InputError
from wheelyard.files import copy_whole, scratch_dir
from wheelyard.generate.output import render
from wheelyard.linkage.installed import Installed
from wheelyard.linkage.scan import scan
from wheelyard.rpm import text
from wheelyard.wheel import requirements
from wheelyard.wheel.archive import Wheel
from wheelyard.wheel.facts import ProjectFacts
from wheelyard.wheel.name import normalize


def build_rpm(
    wheel: Path | str, wheel_dir: Path | str = "wheelhouse", *, python: str = "", settings: RpmSettings | None = None
) -> Path:
    """In Fedora's layout. `python` is like `3.12`, for a wheel that serves several; by default the running one."""
    settings = settings or RpmSettings()
    with Wheel(Path(wheel)) as source, scratch_dir() as top:
        name, installed = source.name, Installed.of(source, scan(source).raise_if_unreadable().binaries)
        if not installed.tags and name.platform_tags != ("any",):
            raise InputError(f"{wheel} is not for Linux")
        own = name.only_python and name.only_python + "t" * name.abi_tags[0].endswith("t")
        if own and python not in ("", own):
            raise InputError(f"{wheel} is for Python {own} alone")
        python = text.checked(own or python or f"3.{sys.version_info.minor}", r"3\.\d+t?", "a Python")
        machine = installed.tags[0].machine if installed.tags else "noarch"
        site = f"/usr/{'lib' if machine in ('noarch', 'i686', 'armv7l') else 'lib64'}/python{python}/site-packages"
        _install(source, top / "payload", site, python)
        facts, made = ProjectFacts.of_metadata(source.metadata), _day_made(source)
        release = ".".join(
            filter(None, (text.checked(settings.release, r"\d[\w.]*", "a release"), name.build, name.version.local))
        )
        spec = render(
            "wheel.spec.j2",
            text=text,
            project=normalize(name.project),
            python=python,
            version=text.rpm_version(name.version),
            dist_version=text.dist_version(name.version),
            release=release,
            facts=facts,
            license=settings.license or facts.license,
            packager=settings.packager or facts.author,
            date=text.date_text(made.date()),
            is_pure=machine == "noarch",
            needs=[*_python_needs(source, machine, python), *_library_needs(installed)],
            files=[*_owned(top / "payload", site)],
        )
        (top / "wheel.spec").write_text(spec, encoding="utf-8")
        variables = (
            {"SOURCE_DATE_EPOCH": str(int(made.timestamp()))}
            | dict(os.environ)
            | {"WHEELYARD_PAYLOAD": str(top / "payload")}
        )
        defines = [f"--define=_{folder} {text.line(str(top))}" for folder in ("topdir", "tmppath", "dbpath")]
        process.run(
            ["rpmbuild", "-bb", "--quiet", "--nodeps", f"--target={machine}-linux", *defines, top / "wheel.spec"],
            env=variables,
        )
        [package] = top.glob("RPMS/*/*.rpm")
        return copy_whole(package, Path(wheel_dir, package.name))


def _day_made(wheel: Wheel) -> datetime.datetime:
    """From the zip's DOS date, so that the same wheel gives the same package. rpm refuses a very early year."""
    date = wheel.members[f"{wheel.dist_info}/METADATA"].timestamp >> 16
    month = datetime.datetime(max(2000, 1980 + (date >> 9)), max(1, min(12, date >> 5 & 15)), 1, tzinfo=datetime.UTC)
    return month + datetime.timedelta(max(0, (date & 31) - 1))


def _install(wheel: Wheel, payload: Path, site: str, python: str) -> None:
    folders = {"purelib": site, "platlib": site, "scripts": "/usr/bin", "data": "/usr"}
    folders["headers"] = f"/usr/include/python{python}/{wheel.name.package}"
    destination = SchemeDictionaryDestination(folders, f"/usr/bin/python{python}", "posix", destdir=str(payload))
    try:
        with WheelFile.open(wheel.path) as source:
            installer.install(source, destination, {"INSTALLER": b"rpm\n"})
    except (ValueError, AssertionError, installer.exceptions.InstallerError) as error:
        raise FaultError(f"{wheel.path} cannot be installed: {error}", "Run `wheelyard check` on it.") from None
    # Without it, pip leaves the package to rpm.
    (payload / site[1:] / wheel.dist_info / "RECORD").unlink(missing_ok=True)
    for path in payload.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                path.chmod(
                    0o755 if file.read(4).startswith((b"#!", b"\x7fELF")) and path.stat().st_mode & 0o100 else 0o644
                )
        else:
            path.chmod(0o755)


def _owned(payload: Path, site: str) -> Iterator[str]:
    """Its own folders in site-packages whole, and elsewhere only its files."""
    inside = payload / site[1:]
    for path in sorted(
        [*inside.iterdir(), *(p for p in payload.rglob("*") if p.is_file() and inside not in p.parents)]
    ):
        yield '"' + text.checked(f"/{path.relative_to(payload).as_posix()}", r"[\w ./+@,=!~-]+", "a file's name") + '"'


def _python_needs(wheel: Wheel, machine: str, python: str) -> Iterator[str]:
    series = python.removesuffix("t")
    lines = requirements.applying(requirements.without_extras(wheel.metadata), machine, series)
    for requirement in map(requirements.parse, lines):
        name = f"python{series}dist({normalize(requirement.name)})"
        bounds = []
        for one in sorted(requirement.specifier, key=str):
            if one.operator in ("!=", "===") or not re.match(r"\d", one.version):
                continue
            version = Version(one.version.removesuffix(".*"))
            if one.operator == "~=" or one.version.endswith(".*"):
                *head, last = version.release[:-1] if one.operator == "~=" else version.release
                bounds += [f">= {text.dist_version(version)}", f"< {'.'.join(map(str, [*head, last + 1]))}~~"]
            else:
                bounds.append(f"{one.operator.replace('==', '=')} {text.dist_version(version)}")
        yield from [f"{name} {bound}" for bound in bounds] or [name]


def _library_needs(installed: Installed) -> Iterator[str]:
    """Only the system's: the others come with a Python package, or with the GPU's driver."""
    bits = "" if installed.machine in ("i686", "armv7l") else "(64bit)"
    needs = {(name, "") for name in installed.outside_names}
    needs |= {pair for elf in installed.binaries.values() for pair in elf.needed_versions}
    for library, version in sorted(needs):
        if installed.always_has(library) and re.fullmatch(r"[\w.+-]*", library + version, re.ASCII):
            yield f"{library}({version}){bits}" if version or bits else library
