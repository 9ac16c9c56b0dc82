import json
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from wheelyard.binary.elf import read_elf_file

from support.binaries import MACHINE, dynamic_entries
from support.projects import ROOT, make_project, write
from support.wheels import members_of, requirements_of, unpack

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(MACHINE != "x86_64", reason="the toolchains are x86-64's")]

# What a new libstdc++ is needed for, beside what must come from the process's one shared copy.
CXX = r"""
#include <Python.h>
#include <charconv>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <future>
#include <iomanip>
#include <iostream>
#include <memory_resource>
#include <random>
#include <regex>
#include <sstream>
#define EXPECT(condition) if (!(condition)) return PyErr_Format(PyExc_AssertionError, #condition)
struct Commas : std::numpunct<char> {
    char do_thousands_sep() const override { return ','; }
    std::string do_grouping() const override { return "\3"; }
};
static PyObject *answer(PyObject *, PyObject *) {
    std::ostringstream text;
    text.imbue(std::locale(std::locale::classic(), new Commas));
    text << 1234567 << ' ' << std::fixed << std::setprecision(1) << 2.5;
    EXPECT(text.str() == "1,234,567 2.5");
    std::wstringstream wide; int number = 0; wide << 42; wide >> number;
    EXPECT(number == 42);
    EXPECT(std::regex_match("ab12", std::regex("[[:alpha:]]+\\d+")));
    auto *kept = std::cout.rdbuf(text.rdbuf()); std::cout << "!" << std::flush; std::cout.rdbuf(kept);
    EXPECT(text.str().back() == '!');
    EXPECT(&std::cout == dlsym(dlopen("libstdc++.so.6", RTLD_NOW), "_ZSt4cout"));
    auto path = std::filesystem::temp_directory_path() / std::to_string(std::random_device{}());
    std::ofstream(path) << 7; std::ifstream(path) >> number; std::filesystem::remove(path);
    EXPECT(number == 7);
    try { number = std::filesystem::file_size(path); EXPECT(false); }
    catch (const std::system_error &error) { EXPECT(error.code() == std::errc::no_such_file_or_directory); }
    char digits[32];
    EXPECT(std::string(digits, std::to_chars(digits, digits + 32, 0.1).ptr) == "0.1");
    std::pmr::monotonic_buffer_resource pool; std::pmr::vector<int> numbers({1, 2}, &pool);
    std::mutex mutex; std::condition_variable changed; bool ready = false;
    auto worker = std::async(std::launch::async, [&] {
        { std::lock_guard guard(mutex); ready = true; } changed.notify_one(); throw std::out_of_range("far"); });
    { std::unique_lock lock(mutex); changed.wait(lock, [&] { return ready; }); }
    try { worker.get(); EXPECT(false); } catch (const std::out_of_range &error) { EXPECT(error.what() == std::string("far")); }
    return PyLong_FromLong(42);
}
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, ""}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", 0, 0, methods};
PyMODINIT_FUNC PyInit__native() { return PyModuleDef_Init(&definition); }
""".replace("#include <Python.h>", "#include <Python.h>\n#include <dlfcn.h>")

BACKENDS = {
    "setuptools": (
        '["setuptools"]\nbuild-backend = "setuptools.build_meta"',
        "setup.py",
        "from setuptools import *\nsetup(packages=['demo'], ext_modules=[Extension('demo._native', ['native.cpp'], extra_compile_args=['-std=c++17'], extra_link_args=['-pthread', '-ldl'])])",
    ),
    "scikit-build-core": (
        '["scikit-build-core"]\nbuild-backend = "scikit_build_core.build"',
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.21)
project(demo CXX)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(_native MODULE WITH_SOABI native.cpp)
target_link_libraries(_native PRIVATE pthread dl)
install(TARGETS _native DESTINATION demo)""",
    ),
    "meson-python": (
        '["meson-python"]\nbuild-backend = "mesonpy"',
        "meson.build",
        """project('demo', 'cpp', default_options: ['cpp_std=c++17'])
py = import('python').find_installation(pure: false)
py.extension_module('_native', 'native.cpp', link_args: ['-pthread', '-ldl'], install: true, subdir: 'demo')
py.install_sources('demo/__init__.py', subdir: 'demo')""",
    ),
}


def cxx_project(folder, backend, config):
    system, file, text = BACKENDS[backend]
    smoke = "smoke = \"python -c 'import demo; assert demo.answer() == 42'\""
    pyproject = f'[build-system]\nrequires = {system}\n[project]\nname = "demo"\nversion = "1"\n[tool.wheelyard]\n{smoke}\n{config}'
    return write(
        folder,
        {
            "pyproject.toml": pyproject,
            file: text,
            "native.cpp": CXX,
            "demo/__init__.py": "from demo._native import answer",
        },
    )


def rated_by_auditwheel(wheel):
    shown = json.loads(subprocess.check_output([sys.executable, "-m", "auditwheel", "show", "--json", wheel]))
    return int(shown["sym_tag"].split("_")[2])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_cxx17_runs_on_the_oldest_glibc_and_libstdcxx(cli, tmp_path, backend, machine):
    project = cxx_project(tmp_path / "p", backend, f'manylinux = "2_28"\npython = 3.11\nplatforms = "linux-{machine}"')
    [built] = cli("build", project, "--json").ok().json["wheels"]
    assert built["wheel"].endswith(f"cp311-cp311-manylinux_2_28_{machine}.whl")
    assert (built["smoke"]["glibc"], built["check"]["findings"]) == ("2.28", [])
    assert rated_by_auditwheel(built["wheel"]) <= 28
    [module] = unpack(tmp_path / "site", built["wheel"]).glob("demo/*.so")
    assert read_elf_file(module).machine == machine
    assert dynamic_entries(module, "RPATH") + dynamic_entries(module, "RUNPATH") == []
    assert not any("filesystem" in name and "path" not in name for name in read_elf_file(module).symbols.exports)
    if machine == MACHINE and sys.version_info[:2] == (3, 11):
        subprocess.run([sys.executable, "-c", "import demo; demo.answer()"], cwd=tmp_path / "site", check=True)


def test_several_pythons_compile_shared_sources_once(cli, tmp_path):
    config = 'manylinux = "2_28"\npython = [3.10, 3.12, "3.14t"]\nconda-packages = "yaml"'
    project = make_project(
        tmp_path / "p",
        config,
        prelude="int kernel(void);",
        answer="kernel()",
        extension="libraries=['yaml']",
        files={
            "kernel.c": f'#include <yaml.h>\nint kernel(void) {{ return *yaml_get_version_string() + sizeof "{tmp_path}"; }}'
        },
    )
    (project / "setup.py").write_text(
        (project / "setup.py").read_text().replace('"native.c"', '"native.c", "kernel.c"')
    )
    wheels = cli("build", project, "--json").ok().json["wheels"]
    assert [Path(built["wheel"]).name.split("-")[3] for built in wheels] == ["cp310", "cp312", "cp314t"]
    assert all(built["cache"]["hits"] >= 1 for built in wheels[1:])
    assert any(name.startswith("demo.libs/libyaml") for name in members_of(wheels[0]["wheel"]))


KERNEL = """
__global__ void kernel(int *p) {
#if __CUDA_ARCH__ == 800
    *p = %d;
#elif __CUDA_ARCH__ == 900
    *p = %d;
#endif
}
#ifndef __CUDA_ARCH__
extern "C" int host(void) { return %d; }
#endif
"""


@pytest.mark.parametrize("cuda", ["cu126", "cu130"])
def test_cuda_needs_no_host_toolkit_and_its_cache_sees_every_pass(cli, tmp_path, monkeypatch, cuda):
    config = f'manylinux = "2_28"\naccelerators = "{cuda}"\ngpu-archs = [8.0, 9.0]'
    project = cxx_project(tmp_path / "p", "scikit-build-core", config)
    lists = (project / "CMakeLists.txt").read_text().replace("demo CXX", "demo CXX CUDA").replace(
        "native.cpp", "native.cpp k.cu"
    ) + '\nset(CMAKE_CUDA_FLAGS "--threads 2")\ntarget_include_directories(_native PRIVATE first second)'
    seen = set()
    for values in [(1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2)]:
        write(project, {"CMakeLists.txt": lists, "k.cu": KERNEL % values})
        [built] = cli("build", project, "--json").ok().json["wheels"]
        seen |= {data for name, data in members_of(built["wheel"]).items() if name.endswith(".so")}
    assert len(seen) == 4
    assert (built["check"]["gpus"], rated_by_auditwheel(built["wheel"]) <= 28) == (
        {"8.0": "native", "9.0": "native"},
        True,
    )
    assert cli("build", project, "--json").ok().json["wheels"][0]["cache"] == {"hits": 2, "misses": 0}
    # A header that only one GPU's pass includes is hidden by another.
    write(
        project, {"k.cu": "#if __CUDA_ARCH__ == 800\n#include <n.h>\n#endif\n" + KERNEL.replace("%d", "N", 1) % (1, 1)}
    )
    for folder, value in (("second", 5), ("first", 6)):
        [built] = (
            cli("build", write(project, {f"{folder}/n.h": f"#define N {value} // {tmp_path}"}), "--json")
            .ok()
            .json["wheels"]
        )
        seen |= {data for name, data in members_of(built["wheel"]).items() if name.endswith(".so")}
    assert len(seen) == 6
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-DNEW_{uuid.uuid4().hex}")
    assert cli("build", project, "--json").ok().json["wheels"][0]["cache"] == {"hits": 1, "misses": 1}


def test_objects_for_one_floor_never_serve_another(cli, tmp_path):
    unseen = f"int new_{uuid.uuid4().hex};"
    for floor in ("2_28", "2_17"):
        project = make_project(tmp_path / "p", f'manylinux = "{floor}"', prelude=unseen)
        [built] = cli("build", project, "--json").ok().json["wheels"]
        assert (built["cache"]["hits"], f"manylinux_{floor}" in built["wheel"]) == (0, True)


def test_the_torch_example_with_real_torch(cli, tmp_path):
    (tmp_path / "c.toml").write_text(
        'torch = 2.14\naccelerators = "cu130"\ngpu-archs = "9.0"\nmanylinux = "2_28"\nsmoke = "python {project}/tests/smoke.py"\npython = [3.11, 3.12]'
    )
    built, second = cli("build", ROOT / "examples/torch-axpy", "--config", "c.toml", "--json").ok().json["wheels"]
    assert second["cache"]["hits"] >= 1  # The kernel; the other source includes Python.h.
    assert requirements_of(Path(built["wheel"])) == ["torch==2.14.1"]
    assert (built["smoke"]["glibc"], built["check"]["findings"], built["size"] < 5_000_000) == ("2.28", [], True)


PNG = {"prelude": "#include <png.h>", "answer": "png_access_version_number() == PNG_LIBPNG_VER"}


def test_every_way_of_finding_a_library_finds_condas_and_its_licence_ships(cli, tmp_path):
    ways = [
        "test $(libpng-config --prefix) = $CONDA_PREFIX",
        "pkg-config --cflags libpng | grep $CONDA_PREFIX",
        "cmake -S probe -B probe/out | grep PNG=$CONDA_PREFIX/.*,SQLITE=SQLITE-NOTFOUND",
    ]
    probe = """cmake_minimum_required(VERSION 3.21)
project(probe C)
find_package(PNG REQUIRED)
find_path(SQLITE NAMES sqlite3.h ffi.h expat.h)
message(STATUS "PNG=${PNG_LIBRARY},SQLITE=${SQLITE}")"""
    config = f"manylinux = '2_28'\nconda-packages = 'libpng'\nbefore-build = {ways}\nsmoke = \"python -c 'import demo; assert demo.answer()'\""
    project = make_project(
        tmp_path / "p", config, extension="libraries=['png']", files={"probe/CMakeLists.txt": probe}, **PNG
    )
    [built] = cli("build", project, "--json").ok().json["wheels"]
    members = members_of(built["wheel"])
    assert b"PNG Reference Library" in members["demo-1.2.0.dist-info/licenses/vendored/libpng/LICENSE"]
    assert b"pkg:conda/libpng@" in members["demo-1.2.0.dist-info/sboms/wheelyard.cdx.json"]


@pytest.mark.parametrize(
    "options",
    [{"prelude": '#include "/usr/include/linux/version.h"'}, {"extension": "include_dirs=['/usr/include']"}],
)
@pytest.mark.parametrize("cache", ["true", "false"])
def test_a_compile_that_reads_the_hosts_headers_fails(cli, tmp_path, options, cache):
    project = make_project(tmp_path / "p", f"manylinux = '2_28'\ncompiler-cache = {cache}", **options)
    cli("build", project).fails(1, "this machine's own headers (/usr/include", "conda-packages")
