"""The judge is a build with no cache, which precompiles nothing."""

import pytest

from wheelyard.build.compiler.openings import opening_of

from support.compiles import BACKEND, TorchProject
from support.projects import write

# As in gcc's intrinsics, which torch's headers include.
CLOSED_PRAGMAS = (
    '#pragma GCC push_options\n#ifdef __x86_64__\n#pragma GCC target("popcnt")\n#endif\n#pragma GCC pop_options\n'
)
LARGE_HEADER = "#include <string>\n#ifndef FACTOR\n#define FACTOR 1\n#endif\n" + "".join(
    f"template <class T> T function{n}(T a) {{ return a * FACTOR + {n}; }}\n" for n in range(20_000)
)
USER = "struct S { char c; long l; };\nstd::string f%d(int a) { return std::to_string(function7(a) + sizeof(S) + %d); }"


# As torch's BuildExtension calls ninja.
WITH_NINJA = BACKEND.replace(
    '    for name, (source, *flags) in json.load(open("commands.json")).items():',
    """    lines = [f"cxx = {os.environ['CXX']}", "rule compile", f"  command = $cxx -O2 -I{torch} -c $in -o $out"]
    lines += [f"build out/{name}.o: compile {source}" for name, [source] in json.load(open("commands.json")).items()]
    open("build.ninja", "w").write("\\n".join([*lines, ""]))
    subprocess.run(["ninja", "-v", "-j", "2"], env=os.environ, check=True)
    for name, (source, *flags) in ():""",
)


@pytest.fixture
def project(cli, tmp_path, monkeypatch):
    return TorchProject(cli, tmp_path, monkeypatch)


@pytest.mark.heavy
def test_a_header_that_enough_files_share_is_precompiled(project):
    """Its objects are those of a build with no cache, and a file that sets the header up otherwise does without."""
    sources = {f"s{n}.cpp": f"#include <torch/all.h>\n{USER % (n, project.salt)}" for n in range(7)}
    sources["s3.cpp"] = f"#define FACTOR 2\n{sources['s3.cpp']}"
    given = {name: [name] for name in sources}, sources | {"torch-headers/torch/all.h": CLOSED_PRAGMAS + LARGE_HEADER}
    made = project.make(*given)
    assert [one.is_precompiled for one in made.compiles] == [True, True, True, False, True, True, True]
    assert made.objects == project.make(*given, cache=False).objects


@pytest.mark.heavy
@pytest.mark.parametrize(
    "pragma",
    [
        "pack(push, 1)",
        "pack(2)",
        "pack(push, 1)\n#pragma pack(pop, 2)",
        "GCC visibility push(hidden)",
        'GCC optimize("O0")',
    ],
)
def test_a_pragma_before_torchs_header_stays_in_force(project, pragma):
    sources = {f"s{n}.cpp": f'#include "common.h"\n{USER % (n, project.salt)}' for n in range(6)}
    headers = {"common.h": f"#include <string>\n#pragma {pragma}\n#include <torch/all.h>"}
    given = {name: [name] for name in sources}, sources | headers | {"torch-headers/torch/all.h": LARGE_HEADER}
    assert project.make(*given).objects == project.make(*given, cache=False).objects


def test_files_wait_for_one_header_however_they_spell_the_way_to_it(project):
    ways = [f"{'./' * (n % 3)}common.h" for n in range(10)]
    sources = {f"s{n}.cpp": f'#include "{way}"\n{USER % (n, project.salt)}' for n, way in enumerate(ways)}
    common = "#pragma GCC diagnostic push\n#include <torch/all.h>\n#pragma GCC diagnostic pop"
    files = sources | {"common.h": common, "torch-headers/torch/all.h": LARGE_HEADER, "own.py": WITH_NINJA}
    compiles = project.make({name: [name] for name in sources}, files).compiles
    assert [one.is_precompiled for one in compiles] == [True] * 10
    assert sum("precompiling" in one.seconds for one in compiles) == 1


@pytest.mark.parametrize(("alike", "jobs"), [(2, 2), (6, 8)])
def test_nothing_is_precompiled_for_few_files_or_with_cores_to_spare(project, alike, jobs):
    sources = {f"s{n}.cpp": f"#include <torch/all.h>\n{USER % (n, project.salt)}" for n in range(alike)}
    files = sources | {f"other{n}.cpp": "#include <ATen/ATen.h>" for n in range(6)}
    commands = {name: [name] for name in list(sources)[:2]}
    made = project.make(commands, files | {"torch-headers/torch/all.h": LARGE_HEADER}, jobs=jobs)
    assert [("precompiling" in one.seconds, one.outcome) for one in made.compiles] == [(False, "miss")] * 2


def with_common_header(project, common, code="", **options):
    sources = {f"s{n}.cpp": f'#include "common.h"\n{USER % (n, project.salt)}\n{code}' for n in range(5)}
    files = sources | {"common.h": f"{common}\n#include <torch/all.h>", "torch-headers/torch/all.h": LARGE_HEADER}
    return project.make({"s0": ["s0.cpp", "-Werror=unused-variable"]}, files, **options)


@pytest.mark.heavy
def test_a_warning_that_was_silenced_before_the_header_stays_so(project):
    made = with_common_header(project, '#pragma GCC diagnostic ignored "-Wunused-variable"', "void g() { int unused; }")
    assert made.compiles[0].is_precompiled


@pytest.mark.heavy
def test_a_warning_that_was_made_an_error_before_the_header_fails_the_compile(project):
    with pytest.raises(AssertionError, match="unused parameter"):
        with_common_header(project, '#pragma GCC diagnostic error "-Wunused-parameter"', "void g(int unused) {}")


@pytest.mark.heavy
def test_debug_data_that_a_wrapper_asks_for_is_that_of_a_build_with_no_cache(project, tmp_path, monkeypatch):
    (write(tmp_path, {"bin/g++": '#!/bin/sh\nexec g++ -g "$@"'}) / "bin/g++").chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "bin/g++"))
    assert with_common_header(project, "").objects == with_common_header(project, "", cache=False).objects


def test_an_opening_is_found_through_folders_that_link_to_themselves(tmp_path):
    write(
        tmp_path, {"a.h": '#include "lib/a.h"\n#include "alt/a.h"', "a.cpp": '#include "a.h"\n#include <torch/all.h>'}
    )
    for name in ("lib", "alt"):
        (tmp_path / name).symlink_to(".")
    assert opening_of("a.cpp").includes == ["torch/all.h"]
