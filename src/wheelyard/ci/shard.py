"""Splits tests into shards, and lists or runs one of them."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from wheelyard import process
from wheelyard.ci import shardplugin
from wheelyard.ci.testlists import disabled_here, parse_disabled_tests, read_timings
from wheelyard.errors import InputError
from wheelyard.files import scratch_dir
from wheelyard.interpreter import active_python

_NO_TESTS = 5
_MOST_SHARDS = 10_000


class ShardOptions(msgspec.Struct, frozen=True, kw_only=True):
    shard: int | None = None
    """From 1. Default: SHARD_NUMBER."""
    shards: int | None = None
    """Default: NUM_TEST_SHARDS."""
    timings: Sequence[Path | str] = ()
    disabled: str = ""
    """A file or URL. Default: `ci.disabled-tests` of the nearest config, here or above."""
    config: Path | str | None = None
    platforms: Sequence[str] = ()
    """Beside this system's name and TEST_CONFIG."""
    only_disabled: bool = False
    by_file: bool = False


class Shard(msgspec.Struct, frozen=True):
    tests: list[str]
    total: int
    left_out: int
    timed: int
    """How many of the total have an earlier timing."""
    seconds: list[float]
    """Each shard's expected time."""
    split: str
    """A hash of the whole split, which must be the same in every shard's job."""
    status: int = 0
    """pytest's, if it ran them."""


def shard_tests(tests: Sequence[str], options: ShardOptions) -> Shard:
    return Shard(**shardplugin.select(list(tests), _request(options)))


def shard_pytest(
    arguments: Sequence[str],
    options: ShardOptions,
    *,
    python: Path | str | None = None,
    run: Callable[[str], None] | None = None,
) -> Shard:
    """Of what pytest collects with these arguments. With `run`, which gets each line of output, it runs them too."""
    with scratch_dir() as folder:
        (folder / "request.json").write_bytes(msgspec.json.encode(_request(options)))
        shutil.copyfile(shardplugin.__file__, folder / "wheelyard_shard.py")
        variables = os.environ | {
            shardplugin.REQUEST_VARIABLE: str(folder / "request.json"),
            "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)])),
            "PYTHONUNBUFFERED": "1",
        }
        only_list = [] if run else ["--collect-only", "-qq"]
        command = [active_python(python), "-m", "pytest", "-p", "wheelyard_shard", *only_list, *arguments]
        status, output, result = 0, "", folder / "result.json"
        try:
            process.run(command, env=variables, log=run)
        except process.CommandError as error:
            status, output = error.status, error.output
        if not result.is_file() or not (run or status in (0, _NO_TESTS)):
            raise InputError("pytest could not collect the tests:\n" + "\n".join(output.strip().splitlines()[-20:]))
        shard = msgspec.json.decode(result.read_bytes(), type=Shard)
    if not shard.total + shard.left_out and status in (0, _NO_TESTS):
        raise InputError("pytest found no test at all", "Check its arguments.")
    return msgspec.structs.replace(shard, status=0 if status == _NO_TESTS else status)


def _number(given: int | None, variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if given is None and text and not text.isdecimal():
        raise InputError(f"{variable} is {text!r}, not a number")
    return int(text) if given is None and text else given


def _request(options: ShardOptions) -> dict[str, object]:
    shard, shards = _number(options.shard, "SHARD_NUMBER"), _number(options.shards, "NUM_TEST_SHARDS")
    if shard is None and shards in (None, 1):
        shard = shards = 1
    if shards and shards > _MOST_SHARDS:
        raise InputError(f"{shards} shards are more than the limit of {_MOST_SHARDS:,}")
    if shard is None or shards is None or not 1 <= shard <= shards:
        fix = "Set both SHARD_NUMBER, which counts from 1, and NUM_TEST_SHARDS; or pass --shard and --shards."
        raise InputError(f"there is no shard {'?' if shard is None else shard} of {shards or '?'}", fix)
    only_disabled = options.only_disabled or os.environ.get("PYTORCH_TEST_RERUN_DISABLED_TESTS") == "1"
    return {
        "shard": shard,
        "shards": shards,
        "timings": read_timings(map(Path, options.timings)),
        "disabled": _disabled(options, only_disabled),
        "only_disabled": only_disabled,
        "by_file": options.by_file,
    }


def _configured_list(config: Path | str | None) -> tuple[str, Path]:
    from wheelyard.config.project import Project

    project = Project(".", config)
    above = iter(project.root.parents)
    while (
        not project.config.ci.disabled_tests
        and not config
        and not (project.root / ".git").exists()
        and (folder := next(above, None))
    ):
        project = Project(folder)
    return project.config.ci.disabled_tests, project.config_file.parent


def _disabled(options: ShardOptions, is_needed: bool) -> list[str]:
    place, base = (options.disabled, Path()) if options.disabled else _configured_list(options.config)
    if not place and is_needed:
        raise InputError("there is no list of disabled tests", "Pass --disabled, or set `ci.disabled-tests`.")
    if not place:
        return []
    from wheelyard.web import read_source

    here = [sys.platform.removesuffix("32"), os.environ.get("TEST_CONFIG", ""), *options.platforms]
    reenabled = re.findall(r"\d+", os.environ.get("REENABLED_ISSUES", ""))
    return disabled_here(parse_disabled_tests(read_source(place, base), place), here, reenabled)
