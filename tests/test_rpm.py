import hashlib
import itertools
import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from packaging.version import Version

from wheelyard.rpm.text import rpm_version

from support.binaries import MACHINE, caller, needs, stub
from support.projects import ROOT, make_project, write
from support.wheels import make_wheel, members_of

pytestmark = needs("rpmbuild", "rpmspec")
CONFIG = """
patches = "fix/*.patch"
env.NOTE = "50% $(touch shell) %(touch macro)"
[tool.wheelyard.rpm]
build-requires = ["ninja-build>=1.11", "pkgconfig(zlib)"]
switches.rocm = {default = false, build-requires = "rocm-hip-devel"}
switches.test = {variable = "BUILD_TEST"}
system-libraries.sleef = "sleef-devel"
keep = {fmt = "11.0.2", sleef = ""}
"""
PATCH = (
    "--- a/demo/__init__.py\n+++ b/demo/__init__.py\n@@ -1 +1,2 @@\n from demo._native import answer\n+patched = True\n"
)
HOSTILE = "%install %(touch macro) `touch shell` #\n%prep\ntouch shell " + "%{lua:print(1)} word " * 9 + "\\"
SPEC = "rpm/python-demo.spec"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "error" not in done.stderr, done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    third_party = {f"third_party/{name}/a.h": "" for name in ("fmt", "sleef", "unused")}
    folder = make_project(
        tmp_path / "demo-1.2.0", CONFIG, files={"fix/01-a b.patch": PATCH.replace("\n", "\r\n")} | third_party
    )
    file = folder / "pyproject.toml"
    file.write_text(file.read_text().replace("[project]", f"[project]\ndescription = {json.dumps(HOSTILE)}"))
    (tmp_path / "wheelhouse").mkdir()
    with tarfile.open(tmp_path / "wheelhouse/demo-1.2.0.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    return folder


def test_the_spec_parses_with_each_switch_on_and_off(cli, project):
    cli("generate", "rpm", project).ok()
    switches = {"rocm": "USE_ROCM", "test": "BUILD_TEST", "system_sleef": "USE_SYSTEM_SLEEF"}
    for states in itertools.product((0, 1), repeat=3):
        flags = [f"--with{'out' * (not on)}={name}" for name, on in zip(switches, states, strict=True)]
        parsed = output_of("rpmspec", "--parse", *flags, project / SPEC)
        assert all(
            f"export {variable}={on}\n" in parsed for variable, on in zip(switches.values(), states, strict=True)
        )
        needed = output_of("rpmspec", "--query", "--buildrequires", *flags, project / SPEC).splitlines()
        assert ("rocm-hip-devel" in needed, "sleef-devel" in needed, "ninja-build >= 1.11" in needed) == (
            states[0],
            states[2],
            True,
        )
        provided = output_of("rpmspec", "--query", "--provides", *flags, project / SPEC)
        assert "bundled(fmt) = 11.0.2" in provided and ("bundled(sleef)" in provided) != states[2]
    described = output_of("rpmspec", "--query", "--srpm", "--queryformat=%{description}", project / SPEC)
    assert described.split() == f"({' '.join(HOSTILE.split()).removesuffix(' ' + chr(92))})".split()
    assert not Path("macro").exists()


def test_rpmbuild_prepares_the_sources_and_bounds_the_jobs(cli, tmp_path, project):
    """Fedora's own macros are not here, so one that prints stands in for the backend."""
    cli("generate", "rpm", project).ok()
    Path("wheelhouse/demo-1.2.0.tar.gz").rename(project / "rpm/demo-1.2.0.tar.gz")
    macros = {
        "_topdir": tmp_path / "top",
        "_sourcedir": project / "rpm",
        "_dbpath": tmp_path / "db",
        "pyproject_buildrequires": "true",
    }
    macros["pyproject_wheel"] = 'echo "$MAX_JOBS $USE_ROCM $NOTE" >seen'
    subprocess.run(
        ["rpmbuild", "-bp", "--nodeps", *(f"-D{name} {value}" for name, value in macros.items()), project / SPEC],
        check=True,
    )
    source = tmp_path / "top/BUILD/demo-1.2.0"
    assert sorted(path.name for path in source.glob("third_party/*")) == ["fmt", "sleef"]
    assert "patched" in (source / "demo/__init__.py").read_text()
    parsed = output_of("rpmspec", "--parse", *(f"-D{name} {value}" for name, value in macros.items()), project / SPEC)
    subprocess.run(["sh", "-ec", parsed.partition("\n%build\n")[2].partition("\n%install\n")[0]], check=True)
    assert re.fullmatch(r"[1-9]\d* 0 50% \$\(touch shell\) %\(touch macro\)\n", Path("seen").read_text())
    assert not [*tmp_path.rglob("shell"), *tmp_path.rglob("macro")]


def test_check_verifies_the_sums(cli, project, monkeypatch):
    archive = Path("wheelhouse/demo-1.2.0.tar.gz")
    cli("generate", "rpm", project).ok()
    assert (
        project / "rpm/sources"
    ).read_text() == f"SHA512 ({archive.name}) = {hashlib.sha512(archive.read_bytes()).hexdigest()}\n"
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1900000000")
    cli("generate", "rpm", project, "--check").ok()
    archive.write_bytes(b"other")
    drift = cli("generate", "rpm", project, "--check")
    assert drift.status == 1 and "+SHA512" in drift.out
    archive.unlink()
    cli("generate", "rpm", project, "--check").fails(2, "cannot be verified")


@pytest.mark.parametrize(
    "config",
    [
        "rpm.build-requires = 'a%(id)'",
        "rpm.switches.'a b' = {}",
        "rpm.keep.'$(id)' = ''",
        "rpm.name = '%{x}'",
        "config-settings.a = '%(id)'",
        'env.A = "a\\n%install"',
    ],
)
def test_what_cannot_stay_text_is_refused(cli, tmp_path, config):
    cli("generate", "rpm", make_project(tmp_path, config)).fails(2, "spec")


def test_versions_sort_as_in_python():
    versions = [
        "1.9",
        "1.10.dev1",
        "1.10a1.dev2",
        "1.10a1",
        "1.10rc1",
        "1.10",
        "1.10.post1.dev1",
        "1.10.post1",
        "1.10.1",
    ]
    for older, newer in itertools.pairwise(rpm_version(Version(text)) for text in versions):
        assert output_of("rpm", "--eval", f'%[v"{older}" < v"{newer}"]') == "1\n"


@pytest.mark.skipif(not Path("/usr/lib/python3/dist-packages/rpm").exists(), reason="needs python3-rpm")
def test_a_maintained_spec_keeps_all_else(cli, tmp_path):
    spec = """# Kept by hand é
Name:      python-demo
Version:   1.1.0
Release:   4%{?dist}
Summary:   Demo
License:   MIT
Source0:   https://example.org/demo-%{version}.tar.gz
Source1:   https://example.org/fmt-9.tar.gz
Source2:   README.fedora

%description
%{summary}

%changelog
* Mon Jan 01 2024 Someone <a@example.org> - 1.1.0-4
- Rebuild
"""
    other = f"SHA512 (fmt-9.tar.gz) = {'a' * 128}\n"
    files = {"pkg/demo.spec": spec, "pkg/sources": f"SHA512 (demo-1.1.0.tar.gz) = {'b' * 128}\n{other}"}
    make_project(tmp_path, "rpm = {spec = 'pkg/demo.spec', packager = 'Me <me@example.org>'}", files=files)
    cli("generate", "rpm").fails(2, "demo-1.2.0.tar.gz is not at hand")
    write(tmp_path, {"dist/demo-1.2.0.tar.gz": "x"})
    cli("generate", "rpm").ok()
    new = Path("pkg/demo.spec").read_text()
    entry = re.search(r"\* \w+ \w+ \d+ \d+ Me <me@example.org> - 1.2.0-1\n- Update to 1.2.0\n\n", new)[0]
    assert new.replace(entry, "") == spec.replace("   1.1.0", "   1.2.0").replace("   4%", "   1%")
    assert (
        Path("pkg/sources").read_text() == f"SHA512 (demo-1.2.0.tar.gz) = {hashlib.sha512(b'x').hexdigest()}\n{other}"
    )
    assert cli("generate", "rpm", "--json").ok().json["changed"] == []


def payload_of(package, folder):
    folder.mkdir()
    subprocess.run(f"rpm2archive - <'{package}' | tar -xz -C '{folder}'", shell=True, check=True)
    return next(folder.glob("usr/lib*/python3*/site-packages"))


@needs("rpmlint")
def test_the_first_examples_rpm_imports_and_passes_rpmlint(cli, tmp_path):
    wheel = cli("build", ROOT / "examples/hello", "--json").ok().json["wheels"][0]["wheel"]
    package = cli("generate", "rpm", "--wheel", wheel).ok().out.strip()
    site = payload_of(package, tmp_path / "root")
    assert (
        output_of(
            sys.executable, "-c", f"import sys; sys.path[:0] = ['{site}']; import hello; print(hello.greet('rpm'))"
        )
        == "Hello, rpm!\n"
    )
    report = subprocess.run(["rpmlint", package], capture_output=True, text=True).stdout
    print(report)
    assert "1 packages and 0 specfiles checked" in report
    assert set(re.findall(r": E: (\S+)", report)) <= {"no-signature"}


def test_a_repaired_wheels_bytes_are_kept(cli, tmp_path):
    module = caller(tmp_path / "_c.so", stub(tmp_path / "libs", "libhelper.so", "-g"), flags=["-g"])
    metadata = f"Metadata-Version: 2.4\nName: demo\nVersion: 1.0+cu130\nSummary: {' '.join(HOSTILE.split())}\nRequires-Dist: torch==2.14.0\nRequires-Dist: numpy~=2.1\n"
    files = {
        "demo/_c.so": module,
        "demo/a %{b}.txt": b"",
        "demo-1.0+cu130.dist-info/entry_points.txt": b"[console_scripts]\ndemo = demo:main",
    }
    cli(
        "repair",
        make_wheel(tmp_path, files, version="1.0+cu130", metadata=metadata.encode()),
        "--ldpaths",
        tmp_path / "libs",
    ).ok()
    [wheel] = Path("wheelhouse").iterdir()
    package = Path(cli("generate", "rpm", "--wheel", wheel).ok().out.strip())
    assert package.name.endswith(f"-demo-1.0-1.cu130.{MACHINE}.rpm")
    site = payload_of(package, tmp_path / "root")
    assert all(
        (site / name).read_bytes() == data for name, data in members_of(wheel).items() if not name.endswith("RECORD")
    )
    assert (
        (tmp_path / "root/usr/bin/demo").exists()
        and not list(tmp_path.rglob(".build-id"))
        and not list(tmp_path.rglob("macro"))
    )
    needed = output_of("rpm", "--query", "--requires", "--package", package)
    assert (
        all(line in needed for line in ("dist(torch) = 2.14\n", "dist(numpy) >= 2.1\n", "dist(numpy) < 3~~\n"))
        and "helper" not in needed
    )
    first = package.read_bytes()
    cli("generate", "rpm", "--wheel", wheel).ok()
    assert package.read_bytes() == first


@pytest.mark.parametrize(
    "table", ["", '[project]\nname = "old"\ndynamic = ["version", "description", "license", "urls"]']
)
def test_a_setup_py_project_takes_its_facts_from_its_archive(cli, tmp_path, table):
    write(tmp_path, {"pyproject.toml": table} if table else {})
    info = "Metadata-Version: 2.1\nName: old\nVersion: 3.1\nSummary: Bits\nLicense: PSF-2.0\nHome-page: https://example.org\n"
    write(
        tmp_path, {"setup.py": "setup(name='old', version=find())", "old-3.1/PKG-INFO": info, "dist/other-9.tar.gz": ""}
    )
    cli("generate", "rpm").fails(2, "--sdist")
    with tarfile.open("dist/old-3.1.tar.gz", "w:gz") as archive:
        archive.add("old-3.1")
    assert not cli("generate", "rpm").ok().err
    shown = output_of("rpmspec", "-q", "--srpm", "--qf=%{version} %{summary} %{license} %{url}", "rpm/python-old.spec")
    assert shown == "3.1 Bits PSF-2.0 https://example.org"


def test_other_lines_of_sources_stay(cli, tmp_path):
    own = f"SHA512 (test-data-3.tar.gz) = {'c' * 128}\n"
    files = {"rpm/sources": f"{own}SHA512 (demo-1.1.0.tar.gz) = {'b' * 128}\n", "dist/demo-1.2.0.tar.gz": "x"}
    cli("generate", "rpm", make_project(tmp_path / "p", files=files)).ok()
    new = f"SHA512 (demo-1.2.0.tar.gz) = {hashlib.sha512(b'x').hexdigest()}\n"
    assert (tmp_path / "p/rpm/sources").read_text() == new + own
