import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from wheelyard.cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def ok(self):
        assert self.status == 0, self.out + self.err
        return self

    def fails(self, status, *phrases):
        """One error, with no traceback, that mentions each phrase."""
        assert self.status == status, self.out + self.err
        assert "unexpectedly" not in self.err
        assert sum(line.startswith("error: ") for line in self.err.splitlines()) == 1, self.err
        for phrase in phrases:
            assert phrase in self.err, self.err
        return self


@pytest.fixture(scope="session")
def kept(pytestconfig) -> Path:
    """A folder for downloads that outlives the run. Each worker has its own, since tests empty parts of the cache."""
    return pytestconfig.cache.mkdir(f"downloads-{os.environ.get('PYTEST_XDIST_WORKER', 'gw0')}")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, kept):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WHEELYARD_CACHE_DIR", str(kept / "cache"))
    shutil.rmtree(kept / "cache/wheels", ignore_errors=True)
    for name in list(os.environ):
        if name.startswith(("AUDITWHEEL_", "GITHUB_", "PYTEST_XDIST_")) or name in (
            "LD_LIBRARY_PATH",
            "SOURCE_DATE_EPOCH",
            "NO_COLOR",
        ):
            monkeypatch.delenv(name)


@pytest.fixture
def cli(capfd):
    def run(*arguments) -> Outcome:
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def published(kept):
    """Downloads a published wheel, once."""

    def download(requirement: str, *flags) -> Path:
        folder = kept / "wheels" / "".join([requirement, *flags])
        if not any(folder.glob("*.whl")):
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
            subprocess.run([*pip, *flags, "--dest", folder, requirement], check=True)
        return next(folder.glob("*.whl"))

    return download


@pytest.fixture(scope="session")
def cuda_home(kept) -> Path:
    """nvcc 13.0 and cuobjdump, from NVIDIA's packages."""
    target = kept / "cuda"
    home = target / "nvidia" / "cu13"
    if not (home / "bin" / "cuobjdump").exists():
        packages = ["cuda-toolkit[nvcc,cccl,crt,nvvm,cudart]==13.0.3", "nvidia-cuda-cuobjdump"]
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", target, *packages], check=True)
    return home
