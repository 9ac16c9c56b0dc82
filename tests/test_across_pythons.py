"""A source that reaches Python.h only through torch is compiled without it. The judge is gcc on the whole source."""

import subprocess
import sysconfig

import pytest

from wheelyard.build.compiler.text import Piece, read_unit

from support.binaries import MACHINE
from support.compiles import BACKEND, TORCHES, TorchProject
from support.projects import write

HEADERS = {
    "torch-headers/torch/all.h": "#pragma once\nnamespace torch { inline int pick(double) { return 1; } "
    "struct K {}; inline int hook(...) { return 1; } template <class T> int call(T t) { return hook(t); } }",
    "torch-headers/torch/python.h": "#pragma once\n#include <pybind11/pybind11.h>\n"
    "namespace torch { inline int size(PyObject *) { return 0; } inline int version() { return PY_MINOR_VERSION; } }",
    "torch-headers/pybind11/pybind11.h": "#pragma once\n#include <Python.h>\nnamespace pybind11 { struct none {}; }",
    "torch-headers/torch/extension.h": "#include <torch/all.h>\n#include <torch/python.h>",
}
SOURCE = "#include <torch/extension.h>\nnamespace py = pybind11;\nint salt = %d;\n%s\nint main() { return %s; }"
ANOTHER_PYTHON = "typedef struct { int a; } PyNew;\nstatic inline int PyNew_Get(PyNew *it) { return it->a; }\n"

# What Python.h is given, what the source declares, and what its main returns.
CASES = {
    "a macro": ("#define ANSWER 7", "", "ANSWER"),
    "a test of a macro": ("#define NEW", "#ifdef NEW\nint n = 7;\n#else\nint n = 1;\n#endif", "n"),
    "a function": ("static inline int plain(void) { return 7; }", "", "plain()"),
    "a type": ("typedef struct { char a[7]; } wide;", "", "sizeof(wide)"),
    "a better overload": ("namespace torch { inline int pick(int) { return 7; } }", "", "torch::pick(1)"),
    "an operator": (
        "struct A; template <class T> int operator+(T &&, int) { return 7; }",
        "struct B { operator int() const { return 1; } } b;",
        "b + 1",
    ),
    "a specialisation": (
        "#include <functional>\nenum Key : int; template <> struct std::less<int *> { enum { n = 7 }; char c[7]; };",
        "",
        "sizeof(std::less<int *>)",
    ),
    "an initializer": ('#include <stdlib.h>\nstatic int set = setenv("SET", "1", 1);', "", 'getenv("SET") ? 7 : 1'),
    "a constructor": (
        '#include <stdlib.h>\n__attribute__((constructor)) static void set(void) { setenv("SET", "1", 1); }',
        "",
        'getenv("SET") ? 7 : 1',
    ),
    "an overload for torch": ("namespace torch { inline int hook(K) { return 7; } }", "", "torch::call(torch::K{})"),
    "a nearer type": (
        "namespace torch { typedef char idx[7]; }",
        "typedef char idx; namespace torch { int n = sizeof(idx); }",
        "torch::n",
    ),
    "a nearer constant": (
        "namespace torch { constexpr int kMax = 7; }",
        "int kMax = 1; namespace torch { int n = kMax; }",
        "torch::n",
    ),
    "a nearer enumerator": (
        "namespace torch { enum { kA = 6, kMax }; }",
        "int kMax = 1; namespace torch { int n = kMax; }",
        "torch::n",
    ),
    "a pragma": ("#pragma pack(1)", "struct S { char c; short s; int i; };", "sizeof(S)"),
    "a directive": (
        "namespace more { using ::abs; } using namespace torch;",
        "int pick(...) { return 0; }",
        "pick(1.0) * 7",
    ),
}


@pytest.fixture
def project(cli, tmp_path, monkeypatch):
    return TorchProject(cli, tmp_path, monkeypatch)


def make(project, more_python="", declared="", returned="0", source="a.cpp", **options):
    files = HEADERS | {source: SOURCE % (project.salt, declared, returned), "more-python.h": more_python}
    return project.make({"a": [source]}, files, **options)


def test_another_python_is_a_hit(project):
    first, second = make(project), make(project, ANOTHER_PYTHON)
    assert [made.compiles[0].outcome for made in (first, second)] == ["miss", "hit"]
    assert second.objects == make(project, ANOTHER_PYTHON, cache=False).objects


@pytest.mark.heavy
@pytest.mark.skipif(MACHINE != "x86_64", reason="the toolchains are x86-64's")
@pytest.mark.parametrize("cuda", ["cu126", "cu130"])
def test_another_python_is_a_hit_for_a_kernel(cli, tmp_path, monkeypatch, cuda):
    project = TorchProject(cli, tmp_path, monkeypatch, cuda)
    options = {"declared": "__global__ void kernel(int *p) { *p = ANSWER; }", "source": "a.cu"}
    made = [
        make(project, f"{more}#define ANSWER {n}", **options) for more, n in (("", 1), (ANOTHER_PYTHON, 1), ("", 2))
    ]
    assert [one.compiles[0].outcome for one in made] == ["miss", "hit", "miss"]
    assert made[1].objects == make(project, f"{ANOTHER_PYTHON}#define ANSWER 1", cache=False, **options).objects


@pytest.mark.parametrize("case", CASES)
def test_whatever_a_source_takes_from_pythons_headers_counts(project, tmp_path, case):
    more_python, declared, returned = CASES[case]
    (tmp_path / "a.o").write_bytes(make(project, more_python, declared, returned).objects["a"])
    subprocess.run(["g++", "a.o", "-o", "ours"], check=True)
    write(tmp_path, {"python/Python.h": f"#include_next <Python.h>\n{more_python}"})
    folders = ["-Ip/torch-headers", "-Ipython", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["g++", "-O2", *folders, "p/a.cpp", "-o", "theirs"], check=True)
    assert subprocess.call(["./ours"]) == subprocess.call(["./theirs"]) == 7


def test_a_source_that_uses_torchs_python_part_is_compiled_for_each_python(project):
    outcomes = [make(project, more, returned="torch::version()").compiles[0] for more in ("", ANOTHER_PYTHON)]
    assert [(one.outcome, one.uses_python) for one in outcomes] == [("miss", True)] * 2


def test_lines_and_strings_survive(project, tmp_path):
    declared = '#include <string.h>\nconst char *text = R"(\n#include "x"\n# 1 "y"\n)"; int line() { return __builtin_LINE(); }'
    for code, expected in (
        (declared, 22 + 8),
        (
            '#include <string.h>\n\n\n#include <torch/all.h>\nconst char *text = ""; int line() { return __builtin_LINE(); }',
            8,
        ),
    ):
        (tmp_path / "a.o").write_bytes(make(project, "", code, "strlen(text) + line()").objects["a"])
        subprocess.run(["g++", "a.o", "-o", "ours"], check=True)
        assert subprocess.call(["./ours"]) == expected


def test_an_object_with_its_jobs_path_serves_no_other_job(project):
    backend = BACKEND.replace("*flags], check", """*flags, f'-DROOT="{os.getcwd()}"'], check""")
    files = HEADERS | {"a.cpp": SOURCE % (project.salt, "const char *root = ROOT;", "0"), "own.py": backend}
    first, second = (project.make({"a": ["a.cpp"]}, files, torch=torch).objects["a"] for torch in TORCHES)
    assert b"torch2.13" in first and b"torch2.14" in second


def test_gcc_judges_the_source_itself_when_warnings_are_errors(project):
    """Preprocessed text lacks the comment that excuses this."""
    declared = "int f(int a) { switch (a) { case 1: a++;\n// fall through\ncase 2: a++; } return a; }"
    files = HEADERS | {"a.cpp": SOURCE % (project.salt, declared, "0")}
    commands = {flag: ["a.cpp", "-Wimplicit-fallthrough", flag] for flag in ("-Werror", "-Werror=implicit-fallthrough")}
    assert project.make(commands, files).objects.keys() == commands.keys()


def test_a_source_that_asks_for_its_column_gets_it(project, tmp_path):
    declared = "#include <source_location>\nint f() {      return      std::source_location::current().column(); }"
    files = HEADERS | {"a.cpp": SOURCE % (project.salt, declared, "f()")}
    (tmp_path / "a.o").write_bytes(project.make({"a": ["a.cpp", "-std=c++20"]}, files).objects["a"])
    subprocess.run(["g++", "a.o", "-o", "ours"], check=True)
    folders = ["-Ip/torch-headers", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["g++", "-std=c++20", *folders, "p/a.cpp", "-o", "theirs"], check=True)
    assert subprocess.call(["./ours"]) == subprocess.call(["./theirs"]) > 25


def test_a_gap_reads_the_same_as_blank_lines_or_as_a_marker():
    ways = (b'# 37 "a.h" 3\n\n  int a;\n\n# 1 "b.h"\n', b'# 37 "a.h" 3\n# 38 "a.h" 3\n  int a;\n# 1 "b.h"\n')
    assert [read_unit(way).pieces for way in ways] == [[Piece("a.h", 38, True, b"  int a;")]] * 2


def test_a_string_with_the_whole_path_is_not_taken_for_one_with_a_dot(project):
    backend = BACKEND.replace("*flags], check", "*(f.replace('HERE', os.getcwd()) for f in flags)], check")
    files = HEADERS | {"a.cpp": SOURCE % (project.salt, "const char *data = DATA;", "0"), "own.py": backend}
    objects = project.make({"a": ["a.cpp", '-DDATA="./data"'], "b": ["a.cpp", '-DDATA="HERE/data"']}, files).objects
    assert b"./data" in objects["a"] and b"/p/data" in objects["b"]
