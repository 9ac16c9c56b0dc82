"""Stand-ins for PyPI and PyTorch's index, and real installers to run an index's lines against them."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.parse
from pathlib import Path

import uv

from support.binaries import MACHINE
from support.servers import Quiet
from support.wheels import PYTHON, make_wheel

PURE = "py3-none-any"
HERE = f"linux-{MACHINE}"
TAGS = {
    "linux-x86_64": "manylinux_2_17_x86_64",
    "linux-aarch64": "manylinux_2_17_aarch64",
    "windows-amd64": "win_amd64",
}
UV_PLATFORMS = {
    "linux-x86_64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "windows-amd64": "windows",
}
NIGHTLY = "2.15.0.dev20270101"

SDIST_BACKEND = b"""
import shutil, glob
def build_wheel(folder, *_, **__):
    return shutil.copy(glob.glob("*.whl")[0], folder).rpartition("/")[2]
"""


class Bucket(Quiet):
    """As S3 answers a reader who may not list it."""

    def send_error(self, code, *rest):
        super().send_error(403 if code == 404 and not self.path.startswith("/pypi/") else code, *rest)


def package(folder, name, version, platform=None, requires=(), origin="ours") -> Path:
    """Its module says where it came from."""
    module = name.replace("-", "_")
    tag = f"{PYTHON}-{PYTHON}-{TAGS[platform]}" if platform else PURE
    return make_wheel(folder, {f"{module}.py": origin.encode()}, module, version, tag, requires=requires)


def offer(index: Path, name, version, platform=None, requires=(), origin="pypi"):
    package(index / name, name, version, platform, requires, origin)
    write_page(index / name)


def offer_sdist(index: Path, name, version, requires):
    """It needs `builder` to build."""
    wheel = package(index / name, name, version, requires=requires, origin="sdist")
    lines = "".join(f"Requires-Dist: {line}\n" for line in requires)
    files = {
        "PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{lines}".encode(),
        "pyproject.toml": b'[build-system]\nrequires = ["builder"]\nbuild-backend = "own"\nbackend-path = ["."]',
        "own.py": SDIST_BACKEND,
        wheel.name: wheel.read_bytes(),
    }
    wheel.unlink()
    with tarfile.open(index / name / f"{name}-{version}.tar.gz", "w:gz") as archive:
        for file, data in files.items():
            member = tarfile.TarInfo(f"{name}-{version}/{file}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    write_page(index / name)


def write_page(folder: Path):
    links = [
        f'<a href="{urllib.parse.quote(file.name)}#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}">{file.name}</a>'
        for file in sorted(folder.glob("*-*"))
    ]
    (folder / "index.html").write_text("\n".join(links))


def write_stand_ins(root: Path, rivals=()):
    """PyPI carries 2.11 and 2.14 as cu130 on Linux. cu128 ends with 2.11, and cu132 starts with 2.14."""
    pypi = root / "pypi"
    for name, requires in {
        "leaf": [],
        "olddep": [],
        "newdep": ["leaf"],
        "winonly": [],
        "builder": [],
        "wrapper": ["torch"],
    }.items():
        offer(pypi, name, "1.0", requires=requires)
    for name in (*rivals, "triton", "rocm"):
        for version in ("1.0", "2.0", "3.6.0", "7.14", "9.0"):
            offer(pypi, name, version, origin="stranger")
    for version in ("2.11.0", "2.14.1"):
        for platform in TAGS:
            offer(pypi, "torch", version, platform, ["leaf"], "cu130" if platform == "linux-x86_64" else "cpu")
    builds = {"cpu": ["2.11.0", "2.14.1"], "cu128": ["2.11.0"], "cu130": ["2.11.0", "2.14.1"], "cu132": ["2.14.1"]}
    for accelerator, versions in builds.items():
        for index, some in ((root / "whl" / accelerator, versions), (root / "whl/nightly" / accelerator, [NIGHTLY])):
            offer(index, "leaf", "0.9", origin="pytorch")
            needs = ["leaf"]
            if "nightly" in index.parts and accelerator != "cpu":
                offer(index, "triton", "3.6.0+git1234", origin="pytorch")
                needs.append('triton==3.6.0; sys_platform == "linux"')
            for version in some:
                for platform in TAGS:
                    offer(index, "torch", f"{version}+{accelerator}", platform, needs, accelerator)
    rocm = root / "whl/rocm7.14"
    offer(rocm, "torch", "2.14.1+rocm7.14", "linux-x86_64", ["rocm==7.14"], "rocm7.14")
    offer_sdist(rocm, "rocm", "7.14", ["rocm-sdk-core==7.14"])
    for name in ("rocm-sdk-core", "builder"):
        offer(rocm, name, "7.14", origin="pytorch")


def use_stand_ins(monkeypatch, root: Path, url: str):
    """As the user's PyPI, and in place of PyTorch's index in the catalog."""
    (root / "catalog.toml").write_text(f'[torch-index]\nrelease = "{url}/whl"\nnightly = "{url}/whl/nightly"')
    monkeypatch.setenv("WHEELYARD_CATALOG", str(root / "catalog.toml"))
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, f"{url}/pypi")


def rows_of(site: Path, url: str) -> list[dict]:
    """What the landing page offers, with its lines."""
    data = json.loads(re.search(r'id="data">(.*?)</script>', (site / "index.html").read_text())[1])
    rows = []
    for *values, wanted, place in data["rows"]:
        row = dict(
            zip(("project", "channel", "platform", "python", "torch", "accelerator", "version"), values, strict=True)
        )
        texts = [text.replace("@WANTED@", wanted).replace("@TOP@", f"{url}/") for text in data["lines"][place]]
        rows.append(row | dict(zip(("pip", "uv", "pyproject"), texts, strict=True)))
    return rows


def install(line, folder, platform=HERE):
    """Run an install line in a new environment. Returns each package's version, and where it came from."""
    shutil.rmtree(folder, ignore_errors=True)
    subprocess.run([uv.find_uv_bin(), "venv", "-q", "--no-cache", "--python", sys.executable, folder], check=True)
    site = next(folder.glob("lib/*/site-packages"))
    pip_flags = uv_flags = ""
    if platform not in (HERE, "any"):
        pip_flags = f"--platform {TAGS[platform]} --only-binary :all: --upgrade --target {site}"
        uv_flags = f"--python-platform {UV_PLATFORMS[platform]}"
    tools = (
        f'pip() {{ PYTHONPATH="{_pip_alone()}" "{folder}/bin/python" -m pip "$@" -q --no-compile {pip_flags}; }}; '
        f'uv() {{ "{uv.find_uv_bin()}" "$@" -q {uv_flags}; }}'
    )
    variables = {
        "VIRTUAL_ENV": str(folder),
        "UV_NO_CACHE": "1",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    done = subprocess.run(["sh", "-ec", f"{tools}; {line}"], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    found = {}
    for name, _, version in (path.stem.partition("-") for path in site.glob("*.dist-info")):
        module = site / f"{name}.py"
        found[name.replace("_", "-")] = (version, module.read_text() if module.exists() else "")
    return found


def _pip_alone():
    """A folder with pip and nothing else, so that it starts once and sees only the new environment."""
    import pip

    folder = Path(os.environ["WHEELYARD_CACHE_DIR"], "pip-alone")
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "pip").symlink_to(Path(pip.__file__).parent)
    return folder
