"""A project that compiles given commands against a small torch, and hands back the objects."""

import json
import uuid
from dataclasses import dataclass

from wheelyard.build.history import read_journal

from support.projects import stand_in_torch, write

# It lays the test's headers over this job's own copies of torch's and Python's.
BACKEND = """
import json, os, shutil, subprocess, sysconfig
def build_wheel(folder, *_, **__):
    job, torch = os.environ["WHEELYARD_JOB"], sysconfig.get_path("purelib") + "/torch/include"
    shutil.copytree("torch-headers", torch)
    shutil.copytree(f"{job}/python", f"{job}/tmp/python")
    os.unlink(f"{job}/python")
    os.symlink(f"{job}/tmp/python", f"{job}/python")
    with open(f"{job}/python/Python.h", "a") as header:
        header.write(open("more-python.h").read())
    os.mkdir("out")
    for name, (source, *flags) in json.load(open("commands.json")).items():
        compiler = [os.environ["PYTORCH_NVCC"], "-Xcompiler"] if source.endswith(".cu") else [os.environ["CXX"]]
        folders = [f"-I{torch}", f"-I{sysconfig.get_path('include')}"]
        subprocess.run([*compiler, "-fPIC", "-O2", "-c", source, "-o", f"out/{name}.o", *folders, *flags], check=True)
    shutil.copy(f"{job}/compiles", "out")
    shutil.copytree("out", os.environ["OBJECTS"])
    raise SystemExit("the objects are made")
"""
TORCHES = ("2.13.0", "2.14.1")


@dataclass
class Made:
    objects: dict[str, bytes]
    compiles: list


class TorchProject:
    def __init__(self, cli, folder, monkeypatch, accelerator="cpu"):
        self.cli, self.folder, self.accelerator = cli, folder, accelerator
        self.salt = uuid.uuid4().int % 10**9
        for version in TORCHES:
            stand_in_torch(folder / "links", version, accelerator)
        monkeypatch.setenv("PIP_FIND_LINKS", str(folder / "links"))

    def make(self, commands, files, *, torch=TORCHES[0], torches=TORCHES, cache=True, config="", jobs=2) -> Made:
        out = self.folder / uuid.uuid4().hex
        config += f'\ntorch = {list(torches)}\naccelerators = "{self.accelerator}"'
        config += f'\ncompiler-cache = {str(cache).lower()}\nenv.OBJECTS = "{out}"'
        config += '\nmanylinux = "2_28"\ngpu-archs = "8.0"' if self.accelerator != "cpu" else ""
        own = {
            "pyproject.toml": f'[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n[tool.wheelyard]\n{config}',
            "own.py": BACKEND,
            "commands.json": json.dumps(commands),
            "more-python.h": "",
        }
        only = f"*torch{torch.rpartition('.')[0]}*"
        project = write(self.folder / "p", own | files)
        self.cli("build", project, "--only", only, "--jobs", jobs).fails(1, "the objects are made")
        return Made({file.stem: file.read_bytes() for file in out.glob("*.o")}, read_journal(out))
