import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from wheelyard.files import write_script

from support.binaries import MACHINE, needs
from support.processes import interrupted
from support.projects import ROOT, make_project, write
from support.servers import serving
from support.wheels import assert_valid, make_wheel

NAMES = """
"manylinux2_28-builder:cpu" = {}
"manylinux2_28-builder:cuda13.0" = {}
"manylinux2_28-builder:rocm7.2" = {}
"manylinux2_28-builder:xpu" = {}
"manylinux2_28_aarch64-builder:cpu-aarch64" = {}
"manylinuxaarch64-builder:cuda12.6" = {}
"manylinuxs390x-builder:cpu-s390x" = {}
"pytorch-linux-focal-cuda12.6-cudnn9-py3-gcc11" = {}
"pytorch-linux-jammy-py3-clang18-asan" = {}
"pytorch-linux-jammy-rocm-n-py3" = {}
"pytorch-linux-jammy-xpu-2025.0-py3" = {}
"pytorch-linux-jammy-aarch64-py3.10-gcc11-vision-onnx" = {}
app = {kind = "runtime", requires = ["demo==1.2.0+cu130"], index = "https://example.org/release/cu130"}
"""
MATRIX = """
python = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"]
torch = ["2.12", "2.13", "2.14"]
accelerators = ["cpu", "cu126", "cu130", "cu132", "rocm7.2", "xpu"]
platforms = ["linux-x86_64", "linux-aarch64", "linux-s390x", "windows-amd64"]
"""


def images(text):
    return f"[tool.wheelyard.images]\n{text}"


@pytest.mark.parametrize("config", ["", MATRIX, images(NAMES)], ids=["small", "large", "named"])
def test_hadolint_finds_nothing(cli, tmp_path, config):
    make_project(tmp_path, config)
    for kind in ("images", "devcontainer"):
        assert cli("generate", kind, "--check").status == 1
        cli("generate", kind).ok()
        cli("generate", kind, "--check").ok()
    files = [*tmp_path.glob("docker/*.Dockerfile"), *tmp_path.glob(".devcontainer/*/Dockerfile")]
    done = subprocess.run([Path(sys.executable).with_name("hadolint"), *files], capture_output=True, text=True)
    assert len(files) > 1 and (done.returncode, done.stdout) == (0, "")
    assert not any(re.search(r"@[a-z-]+@", file.read_text()) for file in files)
    tags = re.findall(r'tags += \["(.*)"\]', Path("docker/docker-bake.hcl").read_text())
    assert tags == [image["reference"] for image in cli("images", "--json").ok().json["images"]]


def test_names_are_parsed_into_components(cli, tmp_path):
    cli("generate", "images", make_project(tmp_path, images(NAMES))).ok()
    for slug, present, absent in [
        ("manylinux2-28-builder-cuda13-0", ["almalinux:8", "toolset-13", "cuda_13.0.2_580.95.05_linux.run", "nccl-cu13==2.30.7", "magma-cuda130", "mkl-static"], ["OpenBLAS"]),
        ("manylinuxaarch64-builder-cuda12-6", ["linux_sbsa.run", "cusparselt-cu12==0.7.1'", "OpenBLAS", "ComputeLibrary"], ["magma", "mkl"]),
        ("manylinuxs390x-builder-cpu-s390x", ["uv python install", "grep -x s390x"], ["ccache", "mkl"]),
        ("pytorch-linux-focal-cuda12-6-cudnn9-py3-gcc11", ["ubuntu:20.04", "'gxx 11.*'", "cudnn-cu12==9.10.2.21"], ["nccl"]),
        ("pytorch-linux-jammy-rocm-n-py3", ["dev-ubuntu-22.04:7.14-complete"], ["nvcc"]),
        ("pytorch-linux-jammy-xpu-2025-0-py3", ["essentials-2025.0"], ["dnf"]),
        ("app", ["demo==1.2.0+cu130", "USER"], ["g++", "nvcc"]),
    ]:  # fmt: skip
        text = Path(f"docker/{slug}.Dockerfile").read_text()
        assert [word for word in present + absent if word in text] == present


@pytest.mark.parametrize(
    ("image", "phrase"),
    [
        ('"pytorch-linux-jammy-cuda12.6-py3-gcc14" = {}', "cannot use gcc 14"),
        ('"pytorch-linux-jammy-cuda12.6-cudnn8-py3" = {}', "goes with cudnn 9"),
        ('"pytorch-linux-jammy-cuda12.6-rocm7.2" = {}', "two accelerators"),
        ('"pytorch-linux-jammy-aarch64-rocm7.2" = {}', "no rocm 7.2 for jammy on aarch64"),
        ('"pytorch-linux-jammy-glibc2.28" = {}', "has glibc 2.35"),
        ('"pytorch-linux-jammy-py3-gccc11" = {}', "`gccc11` is not known"),
        ('"pytorch-linux-jammy-cudnn9" = {}', "no cudnn 9"),
        ('"pytorch-linux-focal-jammy-py3" = {}', "two systems"),
        ('"pytorch-linux-jammy-py3.99" = {}', "'3.99' is not known"),
        ("a = {machine = 's390x', accelerator = 'cu130'}", "s390x"),
        ("a = {machine = 'arm64', components = 'mkl'}", "no mkl"),
        ("a = {accelerator = 'cu134'}", "no installer"),
        ("a = {accelerator = 'cu132', components = 'cuda 13.0'}", "not its accelerator"),
        ("a = {accelerator = 'cu129', components = 'nccl'}", "no version of nccl"),
        ("a = {components = 'cudn'}", "Did you mean 'cudnn'"),
        ("a = {packages = 'git; reboot'}", "not a package"),
        ('a = {base = "debian\\nRUN reboot"}', "not an image"),
        ("a = {kind = 'runtime', requires = 'demo>=1'}", "not exact"),
        ("a = {requires = 'demo', index = 'https://me:word@example.org'}", "credentials"),
        ("a-b = {}\na_b = {}", "must differ"),
    ],
)
def test_an_impossible_image_is_refused(cli, tmp_path, image, phrase):
    cli("generate", "images", make_project(tmp_path, images(image))).fails(2, phrase)


def test_a_tag_changes_with_its_own_image_alone(cli, tmp_path):
    def references(text):
        listed = cli("images", make_project(tmp_path, text), "--json").ok().json["images"]
        return [image["reference"] for image in listed]

    a, b = references(images("a = {}\nb = {python = '3.13'}"))
    changed = references("smoke = 'true'\n" + images("a = {}\nb = {python = '3.14'}"))
    assert changed[0] == a and changed[1] != b
    cli("generate", "images").ok()
    write(tmp_path, {"docker/mine.Dockerfile": "FROM scratch\n"})
    assert references("ci.image-tags.a = 'v1'\n" + images("a = {}")) == ["localhost/demo-a:v1"]
    cli("generate", "images").ok()
    assert sorted(file.stem for file in Path("docker").glob("*.Dockerfile")) == ["a", "mine"]


def test_a_devcontainer_for_each_accelerator(cli, tmp_path):
    cli("generate", "devcontainer", make_project(tmp_path, MATRIX + "ci.install = './a b'")).ok()
    cuda, cpu = (
        json.loads(Path(f".devcontainer/{name}/devcontainer.json").read_text().partition("\n")[2])
        for name in ("cu130", "cpu")
    )
    assert (cuda["runArgs"], cpu["runArgs"], cpu["postCreateCommand"][-1]) == (["--gpus", "all"], [], "./a b")


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_published_image_is_never_built_again(cli, tmp_path, monkeypatch, engine):
    script = f'echo "$1" >>{tmp_path}/calls; case $1 in image) exit 1;; pull|manifest) test -e {tmp_path}/pushed;; push) touch {tmp_path}/pushed;; esac'
    write_script(tmp_path / "bin" / engine, script)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("WHEELYARD_CONTAINER_ENGINE", engine)
    make_project(tmp_path, "ci.registry = 'example.org/acme'")
    hows = [cli("images", flag, "--json").ok().json["images"][0]["how"] for flag in ("--push", "--push", "--build")]
    assert hows == ["pushed", "published", "pulled"] and Path("calls").read_text().split().count("build") == 1


@pytest.fixture(scope="module")
def base(kept, tmp_path_factory):
    """A Debian made here, in a container store of the tests' own."""
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    root, store = kept / "debian", tmp_path_factory.mktemp("store")
    if not (root / "complete").exists():
        shutil.rmtree(root, ignore_errors=True)
        subprocess.run(["debootstrap", "--variant=minbase", "--include=ca-certificates", "bookworm", root], check=True)
        (root / "complete").touch()
    shutil.copyfile("/etc/ssl/certs/ca-certificates.crt", root / "etc/host.crt")
    (store / "storage.conf").write_text(
        f'[storage]\ndriver = "vfs"\ngraphroot = "{store}/graph"\nrunroot = "{store}/run"\n'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINERS_STORAGE_CONF", str(store / "storage.conf"))
        patch.setenv("BUILDAH_ISOLATION", "chroot")
        patch.setenv("WHEELYARD_CONTAINER_ENGINE", "buildah")
        trust = [f"--env={name}=/etc/host.crt" for name in ("SSL_CERT_FILE", "PIP_CERT")]
        for command in (
            ["from", "--name", "new", "scratch"],
            ["copy", "new", root, "/"],
            ["config", *trust, "--env=PATH=/usr/sbin:/usr/bin", "new"],
            ["commit", "--rm", "new", "localhost/debian:12"],
        ):
            subprocess.run(["buildah", *command], check=True)
        yield "os = 'bookworm', base = 'localhost/debian:12'"
    shutil.rmtree(store)


def containers():
    return subprocess.check_output(["buildah", "containers", "--quiet"])


@pytest.mark.heavy
@needs("buildah", "debootstrap")
def test_a_real_image_builds_the_first_example(cli, tmp_path, base):
    config = (
        write(tmp_path, {"wheelyard.toml": f"image = 'local'\nimages.local = {{{base}, machine = '{MACHINE}'}}"})
        / "wheelyard.toml"
    )
    [built] = cli("build", ROOT / "examples/hello", "--config", config, "--container", "--json").ok().json["wheels"]
    assert Path(built["wheel"]).name.startswith("hello-1.0.0-cp312-cp312-manylinux") and built["smoke"]["loaded"]
    assert_valid(Path(built["wheel"]))
    assert (
        cli("images", ROOT / "examples/hello", "--config", config, "--build", "--json").json["images"][0]["how"]
        == "present"
    )

    project = make_project(tmp_path / "hello", f"images.local = {{{base}, machine = '{MACHINE}'}}", answer="oops")
    reference = cli("images", ROOT / "examples/hello", "--config", config, "--json").json["images"][0]["reference"]
    cli("build", project, "--container", reference, "--log-dir", "logs").fails(1, "oops", f"{tmp_path}/logs/")
    assert "oops" in next(Path("logs").iterdir()).read_text()

    make_project(project, "before-build = 'sleep 4242'")
    interrupted(["build", project, "--container", reference], "sleep 4242")
    assert not containers()


@pytest.mark.heavy
@needs("buildah", "debootstrap")
def test_a_runtime_image_holds_the_released_wheel(cli, tmp_path, base):
    make_wheel(tmp_path / "wheels", {"demo.py": b"answer = 42"}, tag="py3-none-any")
    cli("index", "add", "site", "wheels", "--channel", "release", "--no-pass-through").ok()
    with serving("site") as url:
        app = f"app = {{{base}, kind = 'runtime', machine = '{MACHINE}', requires = 'demo==1.0', index = '{url}/release/cpu'}}"
        [image] = cli("images", make_project(tmp_path, images(app)), "--build", "--json").ok().json["images"]
    name = subprocess.check_output(["buildah", "from", image["reference"]], text=True).strip()
    said = subprocess.check_output(["buildah", "run", name, "python", "-c", "import demo; print(demo.answer)"])
    subprocess.run(["buildah", "rm", name], check=True)
    assert said == b"42\n"


@pytest.mark.parametrize(
    ("installs", "listed", "passes"), [("13.0", True, True), ("13.0", False, False), ("12.6", True, False)]
)
def test_cuda_is_verified_before_it_runs_and_after(cli, tmp_path, installs, listed, passes):
    """The stage's own lines and the final check, with a stand-in for NVIDIA's server and installer."""
    cli("generate", "images", make_project(tmp_path, images("a = {accelerator = 'cu130'}"))).ok()
    text = Path("docker/a.Dockerfile").read_text().replace("/usr/local", str(tmp_path))
    script = re.search(r"RUN (curl.*?)\n\n", text, re.DOTALL)[1] + " && " + re.search(r"nvcc --version.*,\"", text)[0]
    name = "cuda_13.0.2_580.95.05_linux.run"
    installer = f"mkdir bin; echo 'echo release {installs},' >bin/nvcc; chmod +x bin/nvcc".encode()
    sums = f"{'0' * 32} other.run\r\n{hashlib.md5(installer + b'x' * (not listed)).hexdigest()} {name}\r\n"
    write(tmp_path / "site/cuda/13.0.2", {f"local_installers/{name}": installer, "docs/sidebar/md5sum.txt": sums})
    with serving("site") as url:
        env = {"NVIDIA_DOWNLOADS": url, "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
        done = subprocess.run(["bash", "-o", "pipefail", "-c", script], env=env)
    assert (done.returncode == 0, Path("bin").exists()) == (passes, listed)
