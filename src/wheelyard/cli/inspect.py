"""`wheelyard inspect`"""

import argparse
from pathlib import Path

from wheelyard.binary.demangle import demangled
from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Styled, print_table, say, size_text
from wheelyard.errors import listing
from wheelyard.inspect.report import BinaryReport, WheelReport, inspect_wheel

_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheel", type=Path, metavar="WHEEL", help="the wheel to show")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    report = inspect_wheel(options.wheel)
    if options.json:
        terminal.print_json(report)
        return 0
    say(Styled(options.wheel.name, "bold"))
    print_table(("", ""), _summary(report), "  ")
    for binary in report.binaries:
        say("\n", Styled(binary.member, "bold"), f"  ({binary.kind}, {binary.machine})")
        print_table(("", ""), _binary_rows(binary), "  ")
    for member, cause in report.damaged_binaries.items():
        say("\n", Styled(member, "bold"), Styled(f"  is damaged: {cause}", "red"))
    say()
    print_table(
        (">packed", ">share", ">unpacked", "member"),
        (
            (size_text(m.compressed_size), f"{m.compressed_size / report.size:.0%}", size_text(m.size), m.name)
            for m in report.members[: None if options.verbose else _SHOWN]
        ),
    )
    if report.gpu_archs:
        say()
        print_table((">GPU code", "architecture"), ((size_text(size), arch) for arch, size in report.gpu_archs.items()))
    return 0


def _labelled(rows: list[tuple[str, str]]) -> list[tuple[Styled, str]]:
    return [(Styled(label, "cyan"), value) for label, value in rows if value]


def _summary(report: WheelReport) -> list[tuple[Styled, str]]:
    built = report.manifest
    return _labelled(
        [
            ("project", f"{report.name} {report.version}"),
            ("tags", " ".join(report.tags)),
            ("binaries allow", report.platform_tag or ""),
            ("symbols allow", report.symbol_tag or "" if report.symbol_tag != report.platform_tag else ""),
            ("size", f"{size_text(report.size)}; {size_text(report.unpacked_size)} in {len(report.members):,} files"),
            ("variant", built.variant if built else ""),
            ("built against", f"torch {built.torch}" if built and built.torch else ""),
            ("needs from outside", " ".join(report.outside_libraries)),
            ("requires Python", report.requires_python),
            *(("" if index else "requires", line) for index, line in enumerate(report.requires)),
        ]
    )


def _binary_rows(binary: BinaryReport) -> list[tuple[Styled, str]]:
    return _labelled(
        [
            ("needs", " ".join(binary.needed)),
            ("RPATH", ":".join(binary.rpath)),
            ("RUNPATH", ":".join(binary.runpath)),
            *(
                (f"{name} {floor.version}", listing(floor.symbols, 3, demangled) or "-")
                for name, floor in binary.floors.items()
            ),
            ("processor", f"x86-64-v{binary.isa_level}" if binary.isa_level > 1 else ""),
            ("GPU code", " ".join(binary.gpu_archs)),
        ]
    )
