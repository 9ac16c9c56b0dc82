import shutil
import subprocess
import sys
import time
import uuid

import pytest

from wheelyard.build.compiler import lookups

from support.projects import make_project, write
from support.wheels import members_of, unpack


@pytest.fixture
def build(cli, tmp_path):
    def run(project):
        [built] = cli("build", project, "--json").ok().json["wheels"]
        run.cache, run.members = built["cache"], members_of(built["wheel"])
        site = unpack(tmp_path / uuid.uuid4().hex, built["wheel"])
        return int(subprocess.check_output([sys.executable, "-c", "import demo; print(demo.answer())"], cwd=site))

    return run


def test_objects_serve_every_checkout_and_name_none(build, tmp_path, kept):
    options = {
        "prelude": f'char *f = __FILE__, *u = "{uuid.uuid4()}";',
        "extension": "extra_compile_args=['-g'], include_dirs=[os.getcwd()]",
    }
    build(make_project(tmp_path / "one", **options))
    first = build.members
    build(make_project(tmp_path / "much/deeper/two", **options))
    assert (build.cache, build.members) == ({"hits": 1, "misses": 0}, first)
    assert not any(bytes(path) in data for data in first.values() for path in (tmp_path, kept))
    build(make_project(tmp_path / "uncached", "compiler-cache = false", **options))
    [module] = [name for name in first if name.endswith(".so")]
    assert build.members[module] == first[module]


HAS = "#if {}\n#define V 2\n#else\n#define V 1\n#endif"
CHANGES = {
    "a header hides another": ("#include <dep.h>", {"second/dep.h": "#define V 1"}, {"first/dep.h": "#define V 2"}),
    "beside the includer": (
        "#include <a/b.h>",
        {"first/a/b.h": '#include "c.h"', "second/c.h": "#define V 1"},
        {"first/a/c.h": "#define V 2"},
    ),
    "a computed name": (
        "#define S(x) #x\n#include S(sub/dep.h)",
        {"second/sub/dep.h": "#define V 1"},
        {"first/sub/dep.h": "#define V 2"},
    ),
    "a probe through a macro": (
        "#define HAS(x) __has_include(x)\n" + HAS.format("HAS(<new.h>)"),
        {},
        {"second/new.h": ""},
    ),
    "a probe of a computed name": ("#define S(x) #x\n" + HAS.format("__has_include(S(new.h))"), {}, {"new.h": ""}),
    "a system header under -MMD": (
        "#include <sys_dep.h>",
        {"system/sys_dep.h": "#define V 1"},
        {"system/sys_dep.h": "#define V 2"},
    ),
    "a file for the assembler": (
        '__asm__(".data\\n blob: .INCBIN \\"blob\\"\\n .text"); extern char blob[] __attribute__((visibility("hidden")));\n#define V blob[0]',
        {"blob": "\1"},
        {"blob": "\2"},
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_object_is_stale(build, tmp_path, change):
    prelude, before, after = CHANGES[change]
    extension = "include_dirs=['first', 'second'], extra_compile_args=['-MMD', '-isystem', 'system']"
    files = {"first/.keep": "", "second/.keep": "", "system/.keep": ""} | before
    project = make_project(
        tmp_path / "p", prelude=f"{prelude}\n// {uuid.uuid4()}", answer="V", extension=extension, files=files
    )
    assert [build(project), build(write(project, after))] == [1, 2]


def test_a_link_among_the_system_folders_may_be_pointed_elsewhere(build, tmp_path):
    for number in (1, 2):
        write(tmp_path / f"v{number}", {"lib/top.h": '#include "impl.h"', "lib/impl.h": f"#define V {number}"})
    link, prelude = tmp_path / "current", f"#include <lib/top.h>\n// {uuid.uuid4()}"
    extension = f"extra_compile_args=['-isystem', '{link}']"
    project = make_project(tmp_path / "p", prelude=prelude, answer="V", extension=extension)
    for number in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(f"v{number}")
        assert build(project) == number


def test_the_date_in_a_macro_of_the_command_is_never_stale(build, tmp_path, monkeypatch):
    extension = "extra_compile_args=['-I.//', '-DDAY=__DATE__']"
    project = make_project(tmp_path / "p", prelude=f"// {uuid.uuid4()}", answer="DAY[5] - '0'", extension=extension)
    for day in (2, 3):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(946_728_000 + (day - 1) * 86_400))
        assert build(project) == day


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (b"#ifdef __has_include\n#if defined(__has_include) && __has_include(<a/b.h>)", {("a/b.h", False)}),
        (b'#define A(x) __has_include(x)\n#define B(...) A(__VA_ARGS__)\n#if B( "c.h" )', {("c.h", True)}),
        (b"#define A __has_include\n#if 1 && \\\n A(<d.h>) /* __has_include(NAME) */", {("d.h", False)}),
        (b"\xef\xbb\xbf#if __has_include(<a.h>)", {("a.h", False)}),
        (b'auto s = R"(\n src/*.c\n)";\n#if __has_include(<a.h>)\n/* */', {("a.h", False)}),
        (b'char c = \'"\'; auto s = "/*";\n#if __has_include(<a.h>)\n/* */', {("a.h", False)}),
        (b"#define __has_include(x) 0", set()),
        (b"#if __has_include(NAME)", None),
        (b"#define A(x) __has_include(<sub/x>)", None),
    ],
)
def test_each_probe_is_listed_or_else_known_to_be_unknown(text, names):
    if names is None:
        with pytest.raises(lookups.UnknownLookup):
            lookups._probed_names([text])
    else:
        assert lookups._probed_names([text]) == names


def test_a_file_that_an_option_names_counts(build, tmp_path):
    prelude = f'__asm__(".data\\n v: .byte V\\n .text"); extern char v __attribute__((visibility("hidden"))); // {uuid.uuid4()}'
    project = make_project(tmp_path / "p", prelude=prelude, answer="v", extension="extra_compile_args=['-Wa,@as.rsp']")
    assert [build(write(project, {"as.rsp": f"--defsym V={value}"})) for value in (1, 2)] == [1, 2]


def test_the_closing_table_says_why_each_file_missed(cli, tmp_path, kept):
    project = make_project(tmp_path / "p", prelude=f'#include "own.h"\nchar *unique = "{tmp_path}{time.time()}";')

    def reasons(files, *flags):
        [built] = cli("build", write(project, files), "--json", *flags).ok().json["wheels"]
        assert built["step_seconds"].keys() == {"preparing", "building", "repairing", "checking"}
        return built["miss_reasons"]

    assert reasons({"own.h": "int a;"}) == {"native.c": "first compile"}
    assert reasons({}) == {}
    assert reasons({"own.h": "int b;"}) == {"native.c": "own.h changed"}
    assert reasons({"native.c": (project / "native.c").read_text() + "int c;"}) == {"native.c": "it was edited"}
    write(tmp_path, {"c.toml": 'env.CFLAGS = "-O1"'})
    assert reasons({}, "--config", "c.toml") == {"native.c": "other flags"}
    shutil.rmtree(kept / "cache/ccache")
    assert "left the cache" in reasons({})["native.c"]
    said = cli("build", write(project, {"own.h": '__asm__(".incbin \\"own.h\\"");'})).ok().out
    assert "where the time went" in said and "compiler" in said and ".incbin" in said
