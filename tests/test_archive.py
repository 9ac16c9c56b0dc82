import subprocess
from pathlib import Path

import pytest

from support.binaries import MACHINE, caller, dynamic_entries, library, needs, stub
from support.othersystems import LLVM, macho, needs_apple
from support.projects import write
from support.wheels import MANYLINUX, call_total, compressed_bytes, make_wheel, members_of, unpack


@pytest.fixture
def wheel(tmp_path):
    built = tmp_path / "built"
    outside, vendored = stub(built, "libcublas.so.13", value=5), stub(built, "libv-0123abcd.so")
    base = stub(built, "libbase.so", "-g")
    core = caller(built / "libcore.so", base, outside, vendored, flags=["-Wl,-rpath,/ci/lib:$ORIGIN/../../nvidia/lib"])
    glue = library(
        built / "libglue.so", "void *PyLong_FromLong(long); void *libglue(void) { return PyLong_FromLong(1); }"
    )
    files = {
        f"torch/lib/{file.name}": file
        for file in (base, core, glue, caller(built / "libmore.so", glue), stub(built, "libtorch_python.so"))
    }
    files |= {
        "torch.libs/libv-0123abcd.so": vendored,
        "torch/include/a b.h": b"int a;" * 99,
        "torch/share/cmake/T/TConfig.cmake": b"#",
    }
    files |= {
        "torch/__init__.py": b"",
        "torch/version.py": b"__version__ = '2.14.1+cu130'\ngit_version = 'abcdef012'\n",
    }
    make_wheel(tmp_path / "nvidia", {"nvidia/lib/libcublas.so.13": outside}, "nvidia_cublas")
    return make_wheel(tmp_path, files, "torch", "2.14.1", MANYLINUX)


def test_the_archive_holds_the_cxx_part_with_relative_paths(cli, tmp_path, wheel):
    result = cli("archive", wheel, "--name", "libtorch", "--json").ok().json
    archive = Path(result["archive"])
    assert (archive.name, result["changed"], result["outside"]) == (
        f"libtorch-2.14.1+cu130-linux_{MACHINE}.zip",
        ["lib/libcore.so"],
        ["libcublas.so.13"],
    )
    members = {name.removeprefix("libtorch/"): data for name, data in members_of(archive).items()}
    assert sorted(members) == [
        "build-hash",
        "build-version",
        "include/a b.h",
        "lib/libbase.so",
        "lib/libcore.so",
        "lib/libv-0123abcd.so",
        "share/cmake/T/TConfig.cmake",
    ]
    assert (members["build-version"], members["build-hash"]) == (b"2.14.1+cu130\n", b"abcdef012\n")
    assert compressed_bytes(archive, "libtorch/lib/libbase.so") == compressed_bytes(wheel, "torch/lib/libbase.so")
    assert dynamic_entries(unpack(tmp_path / "out", archive) / "libtorch/lib/libcore.so", "RPATH") == ["$ORIGIN"]
    first = archive.read_bytes()
    cli("archive", wheel, "--name", "libtorch").ok()
    assert archive.read_bytes() == first
    cli("archive", wheel, "--name", "../up").fails(2, "cannot name")
    cli("archive", make_wheel(tmp_path, {"a.py": b""}), "--name", "a").fails(2, "--package")
    cli("archive", wheel, wheel, "--name", "a").fails(2, "Apple")


def test_dependencies_are_bundled_and_debug_data_split_off(cli, tmp_path, wheel):
    cli("archive", wheel, "--name", "libtorch", "--bundle").fails(1, "libcublas.so.13")
    assert not Path("wheelhouse").exists()
    result = cli("archive", wheel, "--name", "libtorch", "--from", "nvidia", "--split-debug", "--json").ok().json
    lib = unpack(tmp_path / "out", result["archive"], result["others"][0]) / "libtorch/lib"
    assert call_total(lib / "libcore.so") == 7 and b".debug_info" not in (lib / "libbase.so").read_bytes()
    assert any(b".debug_info" in file.read_bytes() for file in (tmp_path / "out").glob(".build-id/*/*.debug"))


@needs_apple
def test_apples_libraries_are_joined_and_get_a_podspec(cli, tmp_path):
    def wheel(machine, header=b"int a;"):
        shared = macho(tmp_path / machine / "libs.dylib", machine=machine, rpath=["/Users/ci"])
        files = {
            "demo/lib/libcore.a": macho(tmp_path / machine / "libcore.a", machine=machine),
            "demo/lib/libs.dylib": shared,
        }
        metadata = b"Metadata-Version: 2.4\nName: demo\nVersion: 1.0.dev20270102\nSummary: it's #{`id`} \\\n"
        return make_wheel(
            tmp_path,
            files | {"demo/include/a.h": header},
            version="1.0.dev20270102",
            tag=f"py3-none-macosx_11_0_{machine}",
            metadata=metadata,
        )

    result = (
        cli(
            "archive",
            wheel("arm64"),
            wheel("x86_64"),
            "--name",
            "LibDemo",
            "--podspec",
            "https://example.org/a/",
            "--json",
        )
        .ok()
        .json
    )
    for file in (unpack(tmp_path / "out", result["archive"]) / "LibDemo/lib").iterdir():
        assert sorted(subprocess.check_output([LLVM / "llvm-lipo", "-archs", file]).split()) == [b"arm64", b"x86_64"]
        assert b"/Users/ci" not in file.read_bytes()
    podspec = Path(result["others"][0]).read_text()
    for line in (
        "s.version = '1.0.dev20270102'",
        "s.summary = 'it\\'s #{`id`} \\\\'",
        "'https://example.org/a/LibDemo-1.0.dev20270102-macos_universal2.zip'",
    ):
        assert line in podspec
    cli("archive", wheel("arm64"), wheel("x86_64", b"int b;"), "--name", "LibDemo").fails(2, "differ in include/a.h")


@pytest.mark.heavy
@needs("cmake")
def test_a_cmake_program_links_and_runs_against_libtorch(cli, tmp_path, published):
    archive = cli("archive", published("torch==2.13.0"), "--name", "libtorch", "--json").ok().json
    if archive["outside"]:
        pytest.skip("needs torch's CPU build in PIP_FIND_LINKS")
    unpack(tmp_path, archive["archive"])
    project = "cmake_minimum_required(VERSION 3.18)\nproject(app CXX)\nfind_package(Torch REQUIRED)\nadd_executable(app app.cpp)\n"
    program = '#include <ATen/ops/ones.h>\n#include <ATen/core/Tensor.h>\n#include <cstdio>\nint main() { std::printf("%g", at::ones({2, 3}).sum().item<double>()); }'
    write(
        tmp_path,
        {
            "CMakeLists.txt": project
            + "target_link_libraries(app ${TORCH_LIBRARIES})\ntarget_compile_features(app PRIVATE cxx_std_20)",
            "app.cpp": program,
        },
    )
    subprocess.run(["cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path}/libtorch"], check=True)
    subprocess.run(["cmake", "--build", "build"], check=True)
    assert subprocess.check_output(["build/app"], env={}) == b"6"
