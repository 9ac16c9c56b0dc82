import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pefile
import pytest
import uv
from macholib.MachO import MachO

import wheelyard
from wheelyard.build.systems import macos_variables
from wheelyard.files import write_script

from support.binaries import embedding, fatbin, needs
from support.othersystems import LLVM, MINGW, dll, fat, macho, needs_apple, needs_mingw
from support.projects import MODULE, ROOT, write
from support.wheels import assert_valid, make_wheel, members_of, requirements_of

MAC, WINDOWS = "cp312-cp312-macosx_11_0_arm64", "cp312-cp312-win_amd64"


def findings(folder, files, tag, gpus=(), **options):
    [verdict] = wheelyard.check_wheels([make_wheel(folder / "wheel", files, tag=tag, **options)], gpus=gpus)
    shutil.rmtree(folder / "wheel")
    return sorted(f"{finding.rule}{'!' * (finding.severity == 'error')}" for finding in verdict.findings)


@needs_apple
def test_macos_libraries_are_resolved_as_dyld_does(tmp_path):
    deep = macho(tmp_path / "libdeep.dylib")
    near = macho(tmp_path / "libnear.dylib", deep)
    libraries = {"demo/lib/libdeep.dylib": deep, "demo/lib/libnear.dylib": near}
    brewed = macho(tmp_path / "libbrew.dylib", name="/opt/homebrew/lib/libbrew.dylib")
    system = macho(tmp_path / "libz.dylib", name="/usr/lib/libz.1.dylib")
    torch = macho(tmp_path / "libc10.dylib")
    for linked, rpath, files, requires, expected in [
        ([near, system], ["@loader_path/lib"], libraries, [], []),
        ([near], ["/Users/ci/build"], libraries, [], ["build-path", "unreachable-library!", "unreachable-library!"]),
        ([near], ["@loader_path/lib"], {"demo/lib/libnear.dylib": near}, [], ["missing-library!"]),
        ([brewed], [], {}, [], ["build-path", "missing-library!"]),
        ([torch], ["@loader_path/../torch/lib"], {}, ["torch==2.14.1"], []),
        ([torch], [], {}, [], ["torch-import-order", "torch-pin"]),
    ]:
        module = macho(tmp_path / "_c.so", *linked, rpath=rpath)
        assert findings(tmp_path, {"demo/_c.so": module} | files, MAC, requires=requires) == expected


@needs_apple
def test_macos_machines_and_floors_are_held_to_the_tag(cli, tmp_path):
    arm, new, minor = (macho(tmp_path / f"m{n}.so", minimum=v) for n, v in enumerate(("11.0", "14.0", "11.3")))
    intel = macho(tmp_path / "i.so", machine="x86_64", minimum="10.13")
    both = fat(tmp_path / "both.so", arm, intel)
    for module, platform, expected in [
        (both, "macosx_10_13_universal2", []),
        (both, "macosx_10_9_universal2", ["platform-floor!"]),
        (arm, "macosx_10_13_universal2", ["wrong-machine!"]),
        (intel, "macosx_11_0_arm64", ["wrong-machine!"]),
        (new, "macosx_11_0_arm64", ["platform-floor!"]),
        (minor, "macosx_11_0_arm64", ["platform-floor"]),
        (arm, "win_amd64", ["wrong-machine!"]),
        (arm.read_bytes()[:200], "macosx_11_0_arm64", ["damaged-binary!"]),
    ]:
        java = {"demo/A.class": b"\xca\xfe\xba\xbe\0\0\0\x41" + bytes(99)}
        assert findings(tmp_path, {"demo/_c.so": module} | java, f"cp312-cp312-{platform}") == expected
    report = cli(
        "inspect", make_wheel(tmp_path, {"demo/_c.so": both}, tag="cp312-cp312-macosx_14_0_universal2"), "--json"
    ).json
    assert report["platform_tag"] == "macosx_10_13_universal2"
    assert report["binaries"][0]["floors"]["macos on x86_64"]["version"] == "10.13"


@needs_mingw
def test_windows_libraries_and_gpu_code(tmp_path):
    helper, torch, runtime, python = (
        dll(tmp_path / name) for name in ("Helper.dll", "c10.dll", "msvcp140.dll", "python311.dll")
    )
    adds = {"demo/__init__.py": b"import os; os.add_dll_directory('libs')"}
    for linked, files, expected in [
        ([helper], {"demo/helper.DLL": helper}, []),
        ([helper], {}, ["missing-library!"]),
        ([helper], {"demo/libs/helper.dll": helper}, ["unreachable-library!"]),
        ([helper], {"demo/libs/helper.dll": helper} | adds, []),
        ([runtime], {}, ["missing-library"]),
        ([torch, runtime], {}, ["torch-pin"]),
        ([python], {}, ["python-abi!"]),
    ]:
        assert findings(tmp_path, {"demo/_c.pyd": dll(tmp_path / "_c.pyd", *linked)} | files, WINDOWS) == expected
    assert findings(tmp_path, {"demo/_c.pyd": helper}, "cp312-cp312-win_arm64") == ["wrong-machine!"]
    assert findings(tmp_path, {"demo/_c.pyd": helper}, WINDOWS, version="1.0+cu130") == ["no-gpu-code!"]
    kernels = {"demo/_c.pyd": dll(tmp_path / "k.pyd", extra=embedding(fatbin(("sm", 80)), ".nv_fatb"))}
    assert findings(tmp_path, kernels, WINDOWS, ["8.6"], version="1.0+cu130") == []
    assert findings(tmp_path, kernels, WINDOWS, ["9.0"], version="1.0+cu130") == ["gpu-not-covered!"]


def assert_repaired(cli, wheel, vendored):
    [output] = Path("wheelhouse").iterdir()
    assert_valid(output)
    assert [name for name in members_of(output) if name.endswith((".dll", ".dylib")) and vendored not in name] == []
    assert any(vendored in name for name in members_of(output)) and requirements_of(output) == ["torch==2.14.1"]
    assert not [
        f
        for f in cli("check", output, "--json").ok().json["wheels"][0]["findings"]
        if f["rule"] != "torch-import-order"
    ]
    assert cli("check", wheel).status == 1


@needs_mingw
def test_delvewheel_vendors_all_but_what_torch_provides(cli, tmp_path):
    theirs = [dll(tmp_path / "libs" / name) for name in ("c10.dll", "cudart64_13.dll", "nvcuda.dll")]
    module = dll(tmp_path / "_c.pyd", dll(tmp_path / "libs/helper.dll", theirs[1]), *theirs)
    wheel = make_wheel(tmp_path, {"demo/__init__.py": b"", "demo/_c.pyd": module}, tag=WINDOWS)
    cli("repair", wheel).fails(1, "delvewheel failed", "helper.dll")
    assert "delvewheel vendors helper.dll" in cli("repair", wheel, "--dry-run").ok().out
    cli("repair", wheel, "--ldpaths", tmp_path / "libs", "--torch", "2.14.1").ok()
    assert_repaired(cli, wheel, "helper")


@needs_apple
def test_delocate_vendors_all_but_what_torch_provides(cli, tmp_path, monkeypatch):
    """With LLVM's tools in place of Xcode's, and no signing."""
    helper = macho(tmp_path / "libs/libhelper.dylib", minimum="12.0", name=str(tmp_path / "libs/libhelper.dylib"))
    module = macho(tmp_path / "_c.so", helper, macho(tmp_path / "libs/libc10.dylib"), rpath=["/Users/ci/torch/lib"])
    wheel = make_wheel(tmp_path, {"demo/__init__.py": b"", "demo/_c.so": module}, tag=MAC)
    write_script(tmp_path / "bin/codesign", "true")
    write_script(
        tmp_path / "bin/otool",
        f'for word; do shift; [ "$word" = -m ] || set -- "$@" "$word"; done; exec {LLVM}/llvm-otool "$@"',
    )
    for name in ("install_name_tool", "lipo"):
        write_script(tmp_path / "bin" / name, f'exec {LLVM}/llvm-{name.replace("_", "-")} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert "macosx_12_0_arm64" in cli("repair", wheel, "--torch", "2.14.1").ok().out
    assert_repaired(cli, wheel, "libhelper")


@pytest.mark.parametrize(
    ("config", "outer", "target", "tag"),
    [
        ("torch = '2.14'", {}, "14.0", "14.0"),
        ("", {"MACOSX_DEPLOYMENT_TARGET": "13.3"}, "13.3", "13.0"),
        ("macos = 12", {"MACOSX_DEPLOYMENT_TARGET": "13.3"}, "12.0", "12.0"),
    ],
)
def test_the_deployment_target_decides_the_tag(tmp_path, config, outer, target, tag):
    [variant] = wheelyard.list_variants(
        write(tmp_path, {"wheelyard.toml": f"platforms = 'macos-arm64'\n{config}"})
    ).variants
    variables = macos_variables(variant, outer)
    assert (variables["MACOSX_DEPLOYMENT_TARGET"], variables["_PYTHON_HOST_PLATFORM"]) == (
        target,
        f"macosx-{tag}-arm64",
    )


@pytest.mark.heavy
@pytest.mark.parametrize("platform", ["win_amd64", "macosx_14_0_arm64"])
@pytest.mark.parametrize("requirement", ["torch==2.13.0", "torchvision==0.28.0", "pyzmq==27.1.0", "pillow==11.3.0"])
def test_published_wheels_pass_and_read_as_pefile_and_macholib_read_them(published, tmp_path, requirement, platform):
    wheel = published(requirement, "--platform", platform, "--python-version", "3.12")
    assert not wheelyard.check_wheels([wheel])[0].errors
    report = wheelyard.inspect_wheel(wheel)
    assert report.binaries and report.platform_tag.rpartition("_")[2] == wheel.stem.rpartition("_")[2]
    with zipfile.ZipFile(wheel) as archive:
        for binary in report.binaries:
            file = archive.extract(binary.member, tmp_path)
            if platform == "win_amd64":
                with pefile.PE(file, fast_load=True) as theirs:
                    theirs.parse_data_directories([1], import_dllnames_only=True)
                    names = {entry.dll.decode() for entry in getattr(theirs, "DIRECTORY_ENTRY_IMPORT", ())}
            else:
                names = {
                    name
                    for header in MachO(file).headers
                    for _, kind, name in header.walkRelocatables()
                    if "weak" not in kind
                }
            assert set(binary.needed) == names


BACKEND = """
import os, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    assert os.environ["VCTOOLSVERSION"] == "14.44" and os.environ["DISTUTILS_USE_SDK"] == "1"
    name, info = "demo-1.2.0-cp311-cp311-win_amd64.whl", "demo-1.2.0.dist-info"
    files = {"demo/__init__.py": b"from demo._native import answer", "demo/_native.cp311-win_amd64.pyd": open("made here.pyd", "rb").read()}
    files[info + "/METADATA"] = b"Metadata-Version: 2.1\\nName: demo\\nVersion: 1.2.0\\n"
    files[info + "/WHEEL"] = b"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: cp311-cp311-win_amd64\\n"
    files[info + "/RECORD"] = b""
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        for member, data in files.items():
            wheel.writestr(member, data)
    return name
"""


INSTALL_PYTHON = """
import asyncio, os, sys, rattler
async def install():
    system = rattler.GenericVirtualPackage(rattler.PackageName("__win"), rattler.Version("10"), rattler.BuildString("0"))
    records = await rattler.solve(["conda-forge"], ["python 3.11.*"], platforms=["win-64", "noarch"], virtual_packages=[system])
    await rattler.install(records, sys.argv[1], cache_dir=sys.argv[2], platform=rattler.Platform("win-64"), show_progress=False)
asyncio.run(install())
os._exit(0)
"""


@pytest.fixture(scope="module")
def windows_python(kept):
    """Windows' own CPython with wheelyard's requirements, for Wine."""
    home = kept / "windows-python"
    if not (home / "complete").exists():
        shutil.rmtree(home, ignore_errors=True)
        subprocess.run([sys.executable, "-c", INSTALL_PYTHON, home, kept / "conda"], check=True)
        (home / "complete").touch()
    needed = [line for line in metadata.requires("wheelyard") if "extra ==" not in line]
    target = [
        "--python-platform",
        "x86_64-pc-windows-msvc",
        "--python-version",
        "3.11",
        "--target",
        home / "Lib/site-packages",
    ]
    subprocess.run(
        [uv.find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable, *target, *needed], check=True
    )
    return home


@pytest.mark.heavy
@needs("wine", MINGW)
def test_the_pipeline_runs_on_windows_python_under_wine(tmp_path, windows_python):
    """Visual Studio and the backend are stand-ins; uv, delvewheel, the loader and the smoke test are real."""

    def windows(path):
        return "Z:" + str(path).replace("/", "\\")

    def mingw(output, source, *flags):
        output.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            [MINGW, "-s", "-x", "c", "-", "-x", "none", *flags, "-o", output], input=source, text=True, check=True
        )

    project, studio, programs = tmp_path / "my project", tmp_path / "Visual Studio", tmp_path / "programs"
    helper = dll(tmp_path / "libs/helper.dll")
    linked = [f"-I{windows_python}/include", "-DMS_WIN64", helper, windows_python / "python311.dll"]
    mingw(project / "made here.pyd", MODULE % ("int helper(void);", "41 + helper()"), "-shared", *linked)
    mingw(
        programs / "Microsoft Visual Studio/Installer/vswhere.exe",
        f"int puts(const char *); int main() {{ puts({json.dumps(windows(studio))}); }}",
    )
    write(studio, {"VC/Auxiliary/Build/vcvarsall.bat": "@set VCToolsInstallDir=%1\r\n@set VCToolsVersion=14.44\r\n"})
    config = f"repair.library-path = '{windows(helper.parent)}'\nsmoke = '''python -c \"import demo; assert demo.answer() == 42\"'''"
    pyproject = (
        f"[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n[tool.wheelyard]\n{config}"
    )
    write(project, {"pyproject.toml": pyproject, "backend.py": BACKEND, "native.c": ""})
    # uv needs one function that Wine 8 lacks.
    shim = "char SystemFunction036(void *, unsigned); int ProcessPrng(void *data, unsigned long long size) { return SystemFunction036(data, size); }"
    mingw(tmp_path / "shim/bcryptprimitives.dll", shim, "-shared", "-ladvapi32")
    env = {key: value for key, value in os.environ.items() if not key.startswith(("PIP_", "SSL_"))}
    env |= {
        "WINEPREFIX": str(tmp_path / "wine"),
        "WINEDEBUG": "-all",
        "WINEPATH": f"{windows(tmp_path / 'shim')};{windows(windows_python)}",
    }
    env |= {"WHEELYARD_CACHE_DIR": "C:\\cache"}
    start = f"import os, sys; sys.path.insert(0, {windows(ROOT / 'src')!r}); os.environ['PROGRAMFILES(X86)'] = {windows(programs)!r}; from wheelyard.cli.main import run; run()"

    def wheelyard_there(*arguments):
        done = subprocess.run(
            ["wine", windows_python / "python.exe", "-c", start, *arguments],
            env=env,
            input="",
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    try:
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=env, check=True, capture_output=True)
        [built] = json.loads(wheelyard_there("build", "my project", "--json", "--debug"))["wheels"]
        wheelyard_there("edit", built["wheel"], "--local", "cpu", "-w", "edited")
        wheelyard_there("index", "add", "site", "edited", "--channel", "test")
    finally:
        subprocess.run(["wineserver", "-k"], env=env)
    assert (built["variant"], built["smoke"]["loaded"], built["check"]["findings"]) == (
        "cp311-windows_amd64",
        ["demo/_native.cp311-win_amd64.pyd"],
        [],
    )
    [wheel] = Path("site").rglob("*.whl")
    assert_valid(wheel)
    assert (
        any(name.startswith("demo.libs/helper-") for name in members_of(wheel)) and wheelyard.index_verify("site") == []
    )
