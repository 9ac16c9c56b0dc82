"""`wheelyard repair`, with the flags and variables of `auditwheel repair`."""

import argparse
import os
from pathlib import Path

from wheelyard.catalog.libraries import Provider
from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Styled, Text
from wheelyard.errors import InputError, suggest
from wheelyard.linkage.host import split_path
from wheelyard.repair.apply import Repaired, repair_wheel
from wheelyard.repair.options import RepairOptions
from wheelyard.repair.plan import Change
from wheelyard.wheel import requirements
from wheelyard.wheel.deflating import DEFAULT_LEVEL
from wheelyard.wheel.name import normalize, parse_version

_PATCHERS = ("patchelf", "lief-patchelf", "none")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, env = parser.add_argument, os.environ.get
    add("wheels", nargs="+", type=Path, metavar="WHEEL", help="the wheels to repair")
    flags.add_wheel_dir(parser)
    add("--dry-run", action="store_true", help="print the plan, and write nothing")
    add("--include", action="append", default=[], metavar="LIB", help="also vendor this dlopened library")
    add("--torch", metavar="VERSION", help="the torch that the wheel was built against, which it will require")
    add("--cuda", type=_cuda_major, metavar="MAJOR", help="the wheel's CUDA version, where its libraries do not tell")
    add("--bundle-cuda", action="store_true", help="copy NVIDIA's libraries in, and do not require their packages")
    add(
        "--provider",
        action="append",
        default=[],
        metavar="GLOB=REQUIREMENT:FOLDER",
        help="a package that supplies libraries, as in 'libnvinfer*=tensorrt-cu13-libs>=10,<11:tensorrt_libs'",
    )
    flags.add_json(parser)
    add = parser.add_argument_group("as in auditwheel").add_argument
    add("--plat", default=env("AUDITWHEEL_PLAT") or "auto", metavar="TAG", help="the platform tag to meet")
    add("--only-plat", action="store_true", help="do not add an older tag that the binaries also allow")
    add("--no-update-tags", action="store_true", help="keep the wheel's tags")
    add("--exclude", action="append", default=[], metavar="GLOB", help="leave this library to the user's system")
    add("--strip", action="store_true", help="strip symbols from the binaries")
    add("-L", "--lib-sdir", default=".libs", metavar="SUFFIX", help="vendor into <project>SUFFIX (default: .libs)")
    add(
        "-z",
        "--zip-compression-level",
        type=_zip_level,
        default=env("AUDITWHEEL_ZIP_COMPRESSION_LEVEL") or DEFAULT_LEVEL,
        metavar="0-9",
        help="for the members that change",
    )
    add("--ldpaths", metavar="DIR:DIR", help="search here, and not in LD_LIBRARY_PATH or the system's folders")
    add("--disable-isa-ext-check", action="store_true", help="accept code that needs x86-64-v2 or newer")
    add("--allow-pure-python-wheel", action="store_true", help="pass a wheel with no binaries through")
    add("--patcher", default=env("AUDITWHEEL_PATCHER") or "patchelf", help="`none` fails if a binary must change")


def run(options: argparse.Namespace) -> int:
    settings = _repair_options(options)
    results = []
    for wheel in options.wheels:
        results.append(repair_wheel(wheel, options.wheel_dir, settings, dry_run=options.dry_run))
        if not options.json:
            _describe(results[-1], options.dry_run)
    if options.json:
        terminal.print_json({"wheels": results})
    return 0


def _zip_level(text: str) -> int:
    if text not in ("-1", *"0123456789"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a level from 0 to 9")
    return DEFAULT_LEVEL if text == "-1" else int(text)


def _cuda_major(text: str) -> int:
    digits = text.lower().lstrip("cuda-")[:2]
    if not digits.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a CUDA version like 13")
    return int(digits)


def _repair_options(options: argparse.Namespace) -> RepairOptions:
    if options.patcher not in _PATCHERS:
        raise InputError(f"{options.patcher!r} is not a patcher", suggest(options.patcher, _PATCHERS))
    searched = os.environ.get("LD_LIBRARY_PATH") if options.ldpaths is None else options.ldpaths
    return RepairOptions(
        plat=options.plat,
        only_plat=options.only_plat,
        update_tags=not options.no_update_tags,
        check_isa=not options.disable_isa_ext_check,
        allow_pure=options.allow_pure_python_wheel,
        lib_sdir=options.lib_sdir,
        strip=options.strip,
        may_patch=options.patcher != "none",
        zip_level=options.zip_compression_level,
        exclude=tuple(options.exclude),
        include=tuple(options.include),
        library_path=(*split_path(os.environ.get("AUDITWHEEL_LD_LIBRARY_PATH")), *split_path(searched)),
        search_system=options.ldpaths is None,
        bundle_cuda=options.bundle_cuda,
        cuda_major=options.cuda,
        torch_specifier=options.torch and f"=={parse_version(options.torch, '--torch').public}",
        providers=_providers(options.provider),
    )


def _providers(declarations: list[str]) -> dict[str, Provider]:
    providers: dict[str, Provider] = {}
    for declaration in declarations:
        glob, _, rest = declaration.partition("=")
        text, _, folder = rest.rpartition(":")
        if not (glob and text and folder):
            raise InputError(
                f"--provider {declaration} cannot be read", "Write it like 'libfoo.so*=foo>=2,<3:foo/lib'."
            )
        requirement = requirements.parse(text)
        package = normalize(requirement.name)
        earlier = providers[package].libraries if package in providers else ()
        providers[package] = Provider(folder, (*earlier, glob), str(requirement.specifier))
    return providers


def _describe(result: Repaired, dry_run: bool) -> None:
    plan, show = result.plan, terminal.say if dry_run else terminal.tell
    lines: list[tuple[str, Text]] = [line for change in plan.changes for line in _change_lines(change)]
    pins = [f"torch{plan.torch_specifier}"] if plan.torch_specifier else []
    lines += [("require", requirement) for requirement in (*pins, *plan.requirements)]
    lines += [("leave", f"{name} to the user's system") for name in plan.left_outside]
    lines += [("note", note) for note in plan.notes]
    show(Styled(result.input.name, "bold"))
    for verb, text in [*lines, ("tag", ".".join(plan.platform_tags))]:
        show(Styled(f"  {verb:8}", "cyan"), text)
    terminal.say(f"would write {result.output}" if dry_run else str(result.output))


def _change_lines(change: Change) -> list[tuple[str, Text]]:
    edit = change.edit
    details = [
        *(["strip"] if edit.strip else []),
        *(f"need {new} for {old}" for old, new in edit.renamed.items()),
        *(f"do not link {name}" for name in edit.dropped),
        *(f"remove search path {entry!r}" for entry in change.removed_paths),
        *([f"search {':'.join(edit.rpath)}"] if edit.rpath else []),
    ]
    if change.source:
        head = ("vendor", f"{change.source} as {change.member}")
    else:
        head = ("move", f"{change.moved_from} to {change.member}") if change.moved_from else ("patch", change.member)
    return [head, *(("", Styled(f"  {detail}", "dim")) for detail in details)]
