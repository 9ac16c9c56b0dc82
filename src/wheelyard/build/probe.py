"""Loads a wheel's binaries. It runs as a script in the test environment, on any supported Python.

Usage: probe.py REQUEST RESULT, both JSON. Each binary loads in a process of its own, forked after
torch was imported, so that none can hide another's fault or take the others down.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import importlib.metadata
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SECONDS_TO_LOAD = 600


def _import_all(modules: list[str]) -> None:
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)


def _load(target: dict[str, str], modules: list[str]) -> None:
    if target["module"]:
        try:
            importlib.import_module(target["module"])
            return
        except ImportError as error:
            # Outside Linux, only its name said that it is a module.
            if sys.platform == "linux" or "does not define module export function" not in str(error):
                raise
    try:
        ctypes.CDLL(target["path"])
    except OSError:
        # A plug-in takes symbols and libraries from the package that opens it.
        _import_all(modules)
        ctypes.CDLL(target["path"])


def _openmp_runtimes(targets: list[dict[str, str]], modules: list[str]) -> list[str]:
    for target in targets:
        with contextlib.suppress(Exception):
            _load(target, modules)
    return sorted(set(re.findall(r"/.*/lib(?:gomp|iomp5|omp)[-.][^/\n]*", Path("/proc/self/maps").read_text())))


def _can_open(library: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL(library))
    return False


def _use_gpu() -> bool:
    torch = sys.modules["torch"]
    return bool(torch.cuda.is_available() and torch.ones(2, device="cuda").sum().item() == 2)


def _outcome(action: Callable[..., Any], arguments: Any) -> dict[str, Any]:
    try:
        return {"value": action(*arguments)}
    except BaseException as error:
        traceback.print_exc()
        return {"failure": f"{type(error).__name__}: {error}"}


def _in_child(action: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        if sys.platform == "linux":
            if not (child := os.fork()):
                signal.alarm(_SECONDS_TO_LOAD)
                answer.write_text(json.dumps(_outcome(action, arguments)))
                os._exit(0)
            status = os.waitpid(child, 0)[1]
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        else:
            # Windows cannot fork, and on macOS the system's libraries do not survive it.
            answer.with_name("task").write_text(json.dumps([action.__name__, arguments]))
            command = [sys.executable, "-I", __file__, sys.argv[1], str(answer), str(answer.with_name("task"))]
            code = subprocess.run(command, timeout=_SECONDS_TO_LOAD, check=False).returncode
        return (
            dict(json.loads(answer.read_text()))
            if answer.exists()
            else {"failure": f"the process ended with status {code}"}
        )


def main() -> None:
    # Importing torch makes many objects and little garbage.
    gc.disable()
    request = json.loads(Path(sys.argv[1]).read_bytes())
    torch = importlib.import_module("torch") if request["torch"] else None
    if sys.argv[3:]:
        name, arguments = json.loads(Path(sys.argv[3]).read_bytes())
        Path(sys.argv[2]).write_text(json.dumps(_outcome(globals()[name], arguments)))
        return
    targets, modules = request["targets"], request["modules"]
    result = {
        "failures": {target["member"]: _in_child(_load, target, modules).get("failure", "") for target in targets},
        "absent": [name for name in request["drivers"] if not _in_child(_can_open, name).get("value")],
        "openmp": _in_child(_openmp_runtimes, targets, modules).get("value", []) if request["openmp"] else [],
        "gpu": _in_child(_use_gpu) if torch and request["gpu"] else {},
        "version": importlib.metadata.version(request["project"]),
        "torch": str(torch.__version__) if torch else None,
        "cuda": getattr(torch.version, "cuda", None) if torch else None,
        "glibc": platform.libc_ver()[1],
    }
    Path(sys.argv[2]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
    # Nothing of the wheel was loaded in this process, and unloading torch takes long.
    if not sys.argv[3:]:
        os._exit(0)
