"""Chooses one shard's tests. It is also a pytest plugin, and so needs only the standard library, of any Python."""

from __future__ import annotations

import gc
import hashlib
import heapq
import json
import os
import re
import unicodedata
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

REQUEST_VARIABLE = "WHEELYARD_SHARD_REQUEST"


def junit_name(test: str) -> str:
    """Class and name as pytest's JUnit file has them, joined by a dot."""
    place, bracket, parameters = test.partition("[")
    file, *names = place.split("::")
    return ".".join([re.sub(r"\.py$", "", file).replace("/", "."), *names]) + bracket + parameters


def _matcher(patterns: list[str]) -> Callable[[str], bool]:
    """A pattern also covers all that lies below it: a folder's files, a class's tests, a test's parameters."""
    patterns = [unicodedata.normalize("NFC", pattern) for pattern in patterns]
    exact = {pattern for pattern in patterns if "*" not in pattern}
    globs = "|".join(".*".join(map(re.escape, pattern.split("*"))) for pattern in patterns if "*" in pattern)
    wild = re.compile(rf"(?:{globs})(?:$|::|\[|/)")

    def matches(test: str) -> bool:
        test = unicodedata.normalize("NFC", test)
        names = {test, *(test[: part.start()] for part in re.finditer(r"::|\[|/", test))}
        # PyTorch names a test without its file, and makes a copy of its class for each device.
        if own := re.fullmatch(r".*?::(?:.*::)?(\w+?)([A-Z]*)::(\w+)(?:\[.*)?", test):
            names |= {f"{own[3]} ({own[1]}{own[2][:length]})" for length in range(len(own[2]) + 1)}
        return not exact.isdisjoint(names) or bool(globs and wild.match(test))

    return matches


def select(tests: list[str], request: dict[str, Any]) -> dict[str, Any]:
    """Longest first, each to the shard that has the least so far. The order of `tests` makes no difference."""
    is_disabled, timings = _matcher(request["disabled"]), request["timings"]
    tests = list(dict.fromkeys(tests))
    wanted = (
        [test for test in tests if is_disabled(test) == request["only_disabled"]]
        if request["disabled"]
        else tests * (not request["only_disabled"])
    )
    seconds = {test: timings.get(junit_name(test)) for test in wanted}
    known = sorted(value for value in seconds.values() if value is not None)
    usual = known[len(known) // 2] if known else 1.0
    unit_of = {test: test.partition("::")[0] if request["by_file"] else test for test in wanted}
    weights: dict[str, int] = {}
    for test, value in seconds.items():
        # In whole microseconds, whose sums do not depend on their order. Even an empty test takes a millisecond.
        weights[unit_of[test]] = weights.get(unit_of[test], 0) + round(
            1e6 * max(usual if value is None else value, 1e-3)
        )
    loads, home = [(0, number) for number in range(1, request["shards"] + 1)], {}
    for unit in sorted(weights, key=lambda unit: (-weights[unit], unit)):
        load, home[unit] = loads[0]
        heapq.heapreplace(loads, (load + weights[unit], home[unit]))
    return {
        "tests": [test for test in wanted if home[unit_of[test]] == request["shard"]],
        "total": len(wanted),
        "left_out": len(tests) - len(wanted),
        "timed": len(known),
        "seconds": [load / 1e6 for load, _ in sorted(loads, key=lambda entry: entry[1])],
        "split": hashlib.sha256(json.dumps(list(home.items())).encode()).hexdigest()[:8],
    }


def pytest_load_initial_conftests(early_config: Any) -> None:
    # A test that runs pytest itself must not have that run sharded too.
    early_config.wheelyard_request = os.environ.pop(REQUEST_VARIABLE, None)
    # Collecting makes many objects and frees few, and the collector's passes over them are a large part of its time.
    early_config.wheelyard_thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)


def pytest_configure_node(node: Any) -> None:
    node.workerinput["wheelyard_request"] = node.config.wheelyard_request


def pytest_collection_modifyitems(config: Any, items: list[Any]) -> Generator[None, None, None]:
    yield
    gc.set_threshold(*config.wheelyard_thresholds)
    worker = getattr(config, "workerinput", {})
    if not (file := worker.get("wheelyard_request") or config.wheelyard_request):
        return
    result = select([item.nodeid for item in items], json.loads(Path(file).read_bytes()))
    chosen = set(result["tests"])
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in chosen])
    items[:] = [item for item in items if item.nodeid in chosen]
    # An ID starts at pytest's root folder, and an argument at the working one.
    places = {path: os.path.relpath(path).replace(os.sep, "/") for path in {item.path for item in items}}
    result["tests"] = [places[item.path] + "".join(item.nodeid.partition("::")[1:]) for item in items]
    if worker.get("workerid", "gw0") == "gw0":
        Path(file).with_name("result.json").write_text(json.dumps(result))
    if config.option.collectonly:
        gc.freeze()


# What pytest.hookimpl would set. The wrapper sees the tests that -k and -m have left.
pytest_collection_modifyitems.pytest_impl = {"hookwrapper": True, "tryfirst": True}  # type: ignore[attr-defined]
pytest_configure_node.pytest_impl = {"optionalhook": True}  # type: ignore[attr-defined]
