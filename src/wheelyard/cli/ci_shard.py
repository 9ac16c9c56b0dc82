"""`wheelyard ci shard`"""

import argparse
import sys
from pathlib import Path

from wheelyard.ci.shard import Shard, ShardOptions, shard_pytest, shard_tests
from wheelyard.ci.testlists import decode_text
from wheelyard.cli import flags, terminal
from wheelyard.errors import FaultError, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("arguments", nargs="*", metavar="ARGUMENT", help="for pytest; put `--` before its flags")
    add("--shard", type=int, metavar="I", help="from 1 (default: SHARD_NUMBER)")
    add("--shards", type=int, metavar="N", help="default: NUM_TEST_SHARDS")
    add("--timings", action="append", default=[], metavar="FILE|DIR", help="JUnit files of an earlier run")
    add("--by-file", action="store_true", help="keep each file's tests together")
    add("--disabled", default="", metavar="FILE|URL", help="flaky tests to leave out (default: `ci.disabled-tests`)")
    add("--config", type=Path, metavar="FILE", help="the config that names that list")
    add("--platform", dest="platforms", action="append", default=[], metavar="NAME", help="for that list, like rocm")
    add("--only-disabled", action="store_true", help="take only the tests that are disabled here")
    add("--python", metavar="EXE", help="the one that has pytest (default: the active environment's)")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--run", dest="runs", action="store_true", help="run the shard with pytest, and do not list it")
    source.add_argument("--tests", metavar="FILE", help="split these, one on each line, without pytest; `-` is stdin")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    settings = ShardOptions(**{name: getattr(options, name) for name in ShardOptions.__struct_fields__})
    if options.tests:
        shard = shard_tests(_read_tests(options.tests), settings)
    else:
        stream = sys.stderr if options.json else sys.stdout
        show = (lambda line: print(line, file=stream, flush=True)) if options.runs else None
        shard = shard_pytest(options.arguments, settings, python=options.python, run=show)
    _summarise(shard, bool(options.timings))
    if options.json:
        terminal.print_json(shard)
    elif not options.runs:
        if not shard.tests:
            raise FaultError("this shard has no test", "Given an empty list, pytest would run all. --run does not.")
        sys.stdout.buffer.write("".join(f"{test}\n" for test in shard.tests).encode())
    return min(abs(shard.status), 1)


def _read_tests(file: str) -> list[str]:
    text = decode_text(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes(), file)
    if not (tests := [line.strip() for line in text.splitlines() if line.strip()]):
        raise InputError(f"{file} lists no test")
    return tests


def _summarise(shard: Shard, has_timings: bool) -> None:
    times = f"; shards should take {min(shard.seconds):.1f} to {max(shard.seconds):.1f} s" * bool(shard.timed)
    terminal.tell(
        f"{len(shard.tests):,} of {shard.total:,} tests, {shard.left_out:,} left out; split {shard.split}{times}"
    )
    if has_timings and shard.total and not shard.timed:
        terminal.warn("the timings name none of these tests, so the shards are equal only in number")
