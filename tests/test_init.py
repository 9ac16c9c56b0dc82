import sys
import tomllib

import pytest

from support.projects import git, write

RUNNING = f"3.{sys.version_info.minor}"


@pytest.fixture
def init(cli, tmp_path):
    def run(files):
        write(tmp_path, files)
        result = cli("init", "--json").ok().json
        cli("matrix").ok()
        document = tomllib.loads((tmp_path / result["file"]).read_text(encoding="utf-8-sig"))
        run.notes = "\n".join(result["notes"])
        return document.get("tool", {}).get("wheelyard", document)

    return run


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_file_keeps_every_byte(init, cli, tmp_path, newline):
    before = '# größe\n[project]  # why\nname = "a"\nrequires-python = ">=3.12,<3.14"'.replace("\n", newline).encode()
    assert init({"pyproject.toml": before}) == {"python": ["3.12", "3.13"], "manylinux": "2_28"}
    after = (tmp_path / "pyproject.toml").read_bytes()
    assert after.startswith(before)
    assert after.count(b"\n") == after.count(newline.encode())
    cli("init").fails(2, "holds a config already")


def test_a_torch_extension_that_looks_for_a_gpu(init, tmp_path):
    setup = """import torch
from torch.utils.cpp_extension import CppExtension, CUDA_HOME
cuda = torch.cuda.is_available() and CUDA_HOME
options = {"bdist_wheel": {"py_limited_api": "cp39"}}"""
    config = init({"setup.py": setup, "csrc/k.cu": ""})
    assert (config["python"], config["accelerators"], config["abi3"]) == ([RUNNING], ["cpu", "cu130"], "3.9")
    git(tmp_path, "apply", *config["patches"])
    assert 'or __import__("os").getenv("FORCE_CUDA") == "1") and CUDA_HOME' in (tmp_path / "setup.py").read_text()


def test_cibuildwheels_settings_are_carried_over(init):
    pyproject = """
    [tool.cibuildwheel]
    build = "cp3{10..13}-*"
    skip = ["cp311-*", "*-musllinux*"]
    test-command = ["cd {package}", "pytest -k \\"a b\\""]
    test-requires = "pytest numpy"
    before-all = "yum install x"
    manylinux-x86_64-image = "manylinux_2_34"
    [tool.cibuildwheel.linux]
    archs = ["x86_64", "aarch64"]
    environment = "A='1 2' PATH=$PATH:/x"
    repair-wheel-command = "auditwheel repair --exclude 'libtorch*' --exclude libcuda.so.1 --exclude libmpi.so.40 {wheel}"
    """
    assert init({"pyproject.toml": pyproject}) == {
        "python": ["3.10", "3.12", "3.13"],
        "platforms": ["linux-x86_64", "linux-aarch64"],
        "manylinux": "2_34",
        "env": {"A": "1 2"},
        "test-requires": ["pytest", "numpy"],
        "smoke": ['cd {project} && pytest -k "a b"'],
        "repair": {"exclude": ["libmpi.so.40"]},
    }
    assert "before-all" in init.notes
    assert "environment.PATH" in init.notes


@pytest.mark.parametrize(
    ("image", "floor", "is_noted"),
    [
        ("manylinux2014", "2_17", False),
        ("manylinux_2_31", "2_28", False),
        ("manylinux2010", "2_17", True),
        ("mine", "2_28", True),
    ],
)
def test_nothing_of_cibuildwheels_is_lost_in_silence(init, image, floor, is_noted):
    pyproject = f"""
    [tool.cibuildwheel]
    build = "cp312-manylinux_aarch64"
    archs = "aarch64 ppc64le"
    manylinux-aarch64-image = "{image}"
    test-sources = ["tests"]
    repair-wheel-command = "auditwheel repair --strip -w {{dest_dir}} {{wheel}}"
    """
    assert init({"pyproject.toml": pyproject}) == {
        "python": ["3.12"],
        "platforms": ["linux-aarch64"],
        "manylinux": floor,
    }
    assert all(word in init.notes for word in ("ppc64le", "test-sources", "--strip"))
    assert ("aarch64-image" in init.notes) == is_noted


def test_a_folder_with_no_project(cli, tmp_path):
    cli("init").fails(2, "no pyproject.toml or setup.py")
    assert not list(tmp_path.iterdir())
