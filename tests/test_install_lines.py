"""Every line that an index gives installs our wheel and the right torch. The judges are real pip and uv."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

import wheelyard
from wheelyard.index import stores
from wheelyard.index.serve import install_lines

from support.indexes import (
    HERE,
    NIGHTLY,
    TAGS,
    Bucket,
    install,
    offer,
    package,
    rows_of,
    use_stand_ins,
    write_page,
    write_stand_ins,
)
from support.projects import ROOT, git, write
from support.servers import serving
from support.wheels import make_wheel

OURS = ("acme-core", "acme-ext", "acme-tools")
THIS_PYTHON = f"3.{sys.version_info.minor}"

pytestmark = pytest.mark.skipif(HERE != "linux-x86_64", reason="the stand-ins' gaps are those of x86-64")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    write_stand_ins(root := tmp_path_factory.mktemp("stand-ins"), OURS)
    return root


class World:
    def __init__(self, root, url):
        self.root, self.url, self.site, self.proven = root, url, root / "site", set()

    def wheel(self, name, version, platform=None, requires=()):
        return package(self.root / "dist", name, version, platform, requires)

    def add(self, channel, *wheels, **options):
        return wheelyard.index_add(self.site, wheels, channel, dependency_index=f"{self.url}/pypi", **options)

    def rows(self):
        return rows_of(self.site, f"{self.url}/site")

    def prove_every_line(self):
        """A line is run again whenever a page of its channel has changed."""
        for row in self.rows():
            if row["platform"] in (*TAGS, "any") and row["python"] in (THIS_PYTHON, "any", "3.10 and later"):
                accelerator = row["accelerator"].replace("any", "cpu")
                pages = sorted((self.site / row["channel"] / accelerator).glob("*/**/index.html"))
                state = hashlib.sha256(b"".join(page.read_bytes().partition(b"<body>")[2] for page in pages)).digest()
                for tool in ("pip", "uv"):
                    # For another platform pip needs --target, and then does not see what an earlier step installed.
                    can_run = tool == "uv" or row["platform"] in (HERE, "any") or "&&" not in row[tool]
                    if can_run and (key := (row[tool], row["platform"], state)) not in self.proven:
                        self.judge(row, install(row[tool], self.root / "env", row["platform"]))
                        self.proven.add(key)
        assert wheelyard.index_verify(self.site) == []

    def judge(self, row, found):
        assert found[row["project"]] == (row["version"], "ours"), (row, found)
        assert not [name for name, (_, origin) in found.items() if origin == "stranger"], (row, found)
        if row["torch"] != "none":
            assert found["torch"][0].startswith(row["torch"]) or not row["torch"][0].isdecimal(), (row, found)
        if "torch" in found:
            assert found["torch"][1] == row["accelerator"], (row, found)


@pytest.fixture
def world(tmp_path, monkeypatch, stand_ins):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    root = shutil.copytree(stand_ins, tmp_path / "world")
    with serving(root, Bucket) as url:
        use_stand_ins(monkeypatch, root, url)
        yield World(root, url)


BUILDS = [
    ("cpu", "2.14.1"),
    ("cu128", "2.11.0"),
    ("cu130", "2.11.0"),
    ("cu130", "2.14.1"),
    ("cu132", "2.14.1"),
    ("cu130", NIGHTLY),
]


def random_wheels(world, chance, name, version, builds):
    outside = chance.choice([[], ["olddep"], ["newdep", 'winonly; sys_platform == "win32"'], ["wrapper"]])
    if name == "acme-tools":
        return [
            world.wheel(
                name, version, requires=[*outside[:1], *chance.choice([[], ["acme-core"]])][outside == ["wrapper"] :]
            )
        ]
    wheels = []
    for accelerator, torch in chance.sample(builds, chance.randint(1, 2)):
        requires = [f"torch=={torch}", *outside, *(["acme-core>=1"] if name == "acme-ext" else [])]
        label = f"{accelerator}.torch{torch[:4]}"
        wheels += [
            world.wheel(name, f"{version}+{label}", platform, requires)
            for platform in chance.sample(list(TAGS), chance.choice([2, 3, 3] if name == "acme-core" else [1, 2]))
        ]
    return wheels


@pytest.mark.parametrize(
    ("seed", "steps"), [(0, 5), *(pytest.param(seed, 14, marks=pytest.mark.heavy) for seed in range(1, 5))]
)
def test_after_any_change_every_line_installs_our_wheel_and_the_right_torch(world, seed, steps):
    chance, published = random.Random(seed), []
    builds = chance.sample(BUILDS, 2)
    for step in range(steps):
        action = chance.choice(["add", "add", "add", "promote", "yank", "prune"]) if step > 1 else "add"
        # What needs a project that its channel lacks is refused, and so is promoting what is all yanked.
        with suppress(wheelyard.FaultError, wheelyard.InputError):
            if action == "add":
                name, channel = (
                    chance.choice(OURS) if step else "acme-core",
                    chance.choice(["release", "test", "nightly"]),
                )
                version = f"{step + 1}.0" + chance.choice(["", "", "rc1"])
                world.add(
                    channel,
                    *random_wheels(world, chance, name, version, builds),
                    pass_through=None if step else seed % 3 != 2,
                )
                published.append((name, version, channel))
            name, version, channel = chance.choice(published)
            if action == "promote" and channel != "release":
                wheelyard.index_promote(world.site, name, version, source=channel)
                published.append((name, version, "release"))
            if action == "yank":
                wheelyard.index_yank(world.site, name, version, channel=channel)
            if action == "prune":
                wheelyard.index_prune(world.site, channel=channel, keep=1, dry_run=False)
        world.prove_every_line()
    assert len(world.proven) >= steps // 2


@pytest.mark.parametrize("pass_through", [True, False])
def test_our_own_names_come_from_our_other_channel_or_the_wheel_is_refused(world, pass_through):
    ext = world.wheel("acme-ext", "1.0", requires=["acme-core", "leaf"])
    world.add("nightly", ext, pass_through=pass_through)
    world.add("test", world.wheel("acme-core", "1.0"))
    world.prove_every_line()
    with pytest.raises(wheelyard.FaultError, match="needs acme-core"):
        wheelyard.index_promote(world.site, "acme-ext", "1.0", source="nightly")
    assert not (world.site / "files/release").exists()
    wheelyard.index_promote(world.site, "acme-core", "1.0")
    wheelyard.index_promote(world.site, "acme-ext", "1.0", source="nightly")
    assert (world.site / "release/cpu/leaf").exists() == pass_through
    [row] = [row for row in world.rows() if (row["project"], row["channel"]) == ("acme-ext", "release")]
    write(
        world.root,
        {"app/pyproject.toml": row["pyproject"].replace("[project]", '[project]\nname = "app"\nversion = "1"')},
    )
    assert install(f"cd {world.root}/app && uv sync --active", world.root / "env")["acme-core"] == ("1.0", "ours")
    assert sorted(install_lines(world.site, f"{world.url}/site")) == sorted(row["pip"] for row in world.rows())


def test_each_wheel_is_resolved_for_itself(world):
    wheels = [
        world.wheel("acme-ext", "1.0+cu128.torch2.11", "linux-aarch64", ["torch==2.11.0", "olddep"]),
        world.wheel("acme-ext", "2.0rc1+cu130.torch2.14", "windows-amd64", ["torch==2.14.1", "newdep"]),
        world.wheel("acme-ext", "2.0rc1+cu130.torch2.14", HERE, ["torch==2.14.1", "newdep"]),
        world.wheel("acme-ext", "2.0rc1+rocm7.14.torch2.14", HERE, ["torch==2.14.1"]),
        world.wheel("acme-ext", "2.0.dev2+cu132.torch2.15", HERE, ["wrapper", f"torch=={NIGHTLY}"]),
        world.wheel("acme-ext", "2.0.dev1+cu132.torch2.15", HERE, ["torch==2.15.0.dev20260101"]),
    ]
    [warning] = world.add("test", *wheels).warnings
    assert (
        "2.0.dev1+cu132" in warning
        and f"requires torch==2.15.0.dev20260101; for Python {THIS_PYTHON} on {HERE} there is torch {NIGHTLY}+cu132"
        in warning
    )
    wheelyard.index_promote(world.site, "acme-ext", "1.0")
    assert [row["pip"].count("--index-url") for row in world.rows()] == [1] * 6
    world.prove_every_line()


def test_what_pip_and_uv_are_set_to_reaches_no_page(world, monkeypatch):
    shutil.copytree(world.root / "pypi", world.root / "TOKEN/simple")
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "PIP_FIND_LINKS"):
        monkeypatch.setenv(name, f"{world.url}/TOKEN/simple")
    world.add("release", world.wheel("acme-core", "1.0", requires=["newdep"]))
    wheelyard.index_rebuild(world.site)
    assert b"/pypi/leaf/" in (world.site / "release/cpu/leaf/index.html").read_bytes()
    assert not [file for file in world.site.rglob("*") if file.is_file() and b"TOKEN" in file.read_bytes()]
    assert "TOKEN" not in wheelyard.index.remote.Remote().pypi


def test_verify_finds_a_line_that_no_longer_resolves_and_says_what_needs_the_network(cli, world):
    world.add("release", world.wheel("acme-core", "1.0+cpu", HERE, ["newdep"]))
    assert "every install line resolves" in cli("index", "verify", world.site).ok().out
    page = world.site / "release/cpu/leaf/index.html"
    text = page.read_text()
    page.write_text(text.replace(world.url, "http://127.0.0.1:1"))
    assert "need the network" in cli("index", "verify", world.site, "--json").ok().json["not_verified"][0]
    page.write_text(text)
    next((world.root / "pypi/leaf").glob("*.whl")).unlink()
    [fault] = wheelyard.index_verify(world.site)
    assert fault.startswith("the line of acme-core 1.0+cpu") and "leaf-1.0" in fault
    offer(world.root / "pypi", "leaf", "1.1")
    wheelyard.index_rebuild(world.site)
    world.prove_every_line()


def test_a_nightly_whose_torch_is_gone_loses_its_line(world):
    index, newer = world.root / "whl/nightly/cpu", "2.15.0.dev20270301"
    world.add("nightly", world.wheel("acme-core", "1.0.dev1+cpu.torch2.15", HERE, [f"torch=={NIGHTLY}"]))
    shutil.rmtree(index / "torch")
    offer(index, "torch", f"{newer}+cpu", HERE, origin="cpu")
    write_page(index / "torch")
    world.add("nightly", world.wheel("acme-core", "1.0.dev2+cpu.torch2.15", HERE, [f"torch=={newer}"]))
    assert [row["torch"] for row in world.rows()] == [newer]
    world.prove_every_line()


def test_prune_spares_the_last_installable_wheel_and_what_it_needs(world):
    wheels = [world.wheel("acme-core", f"{n}.0+cpu", HERE) for n in range(1, 6)]
    only_windows = world.wheel("acme-core", "1.0+cpu", "windows-amd64")
    world.add("nightly", *wheels, only_windows, world.wheel("acme-ext", "1.0+cpu", HERE, ["acme-core<3"]))
    wheelyard.index_yank(world.site, "acme-core", "5.0", channel="nightly", reason='see <a href="x">this</a>')
    removed = wheelyard.index_prune(world.site, keep=1, dry_run=False)
    assert removed == [wheels[0].name, wheels[2].name]
    assert wheelyard.index_prune(world.site, older_than_days=-1) == [wheels[4].name]
    assert wheelyard.index_verify(world.site) == []


def test_a_wheel_that_is_replaced_while_add_waits_is_stored_as_it_was_hashed(world, monkeypatch):
    wheel = world.wheel("acme-core", "1.0")
    first, exclusive = wheel.read_bytes(), stores.FolderStore.exclusive

    def replace_and_lock(store):
        package(wheel.parent, "acme-core", "1.0", origin="other")
        return exclusive(store)

    monkeypatch.setattr(stores.FolderStore, "exclusive", replace_and_lock)
    world.add("release", wheel)
    assert (world.site / "files/release/acme-core" / wheel.name).read_bytes() == first != wheel.read_bytes()
    assert wheelyard.index_verify(world.site) == []


def test_a_line_of_several_steps_names_what_outside_packages_ask_of_torch_and_of_our_projects(world):
    offer(world.root / "pypi", "plugin", "1.0", requires=["torch<2.14", "acme-core<2"])
    cores = [world.wheel("acme-core", version) for version in ("1.0", "2.0")]
    world.add(
        "release", *cores, world.wheel("acme-ext", "1.0+cpu", HERE, ["torch>=2.11", "plugin"]), pass_through=False
    )
    assert "acme-core==1.0 torch==2.11.0" in world.rows()[-1]["pip"]
    world.prove_every_line()


def test_an_extra_in_a_uv_project_never_takes_one_of_our_names_from_pypi(world):
    world.add("release", world.wheel("acme-ext", "1.0", requires=['acme-core; extra == "gpu"']))
    world.add("test", world.wheel("acme-core", "1.0"))
    snippet = world.rows()[0]["pyproject"].replace("[project]", '[project]\nname = "app"\nversion = "1"')
    write(world.root, {"app/pyproject.toml": snippet.replace("acme-ext==", "acme-ext[gpu]==")})
    with pytest.raises(AssertionError, match="No solution"):
        install(f"cd {world.root}/app && uv sync --active", world.root / "env")


def test_older_systems_and_pythons_get_their_pages(world):
    pypi = world.root / "pypi"
    for version, glibc, requires in (("1.0", 17, ["olddep"]), ("2.0", 99, [])):
        make_wheel(pypi / "native", {}, "native", version, f"py3-none-manylinux_2_{glibc}_x86_64", requires=requires)
    write_page(pypi / "native")
    requires = [
        'native; platform_machine == "x86_64" and os_name == "posix" and sys_platform == "linux"',
        'leaf; python_full_version < "3.11.3" and python_version == "3.11"',
        'winonly; python_version < "3.10"',
    ]
    world.add("release", world.wheel("acme-core", "1.0", requires=requires))
    assert {"olddep", "leaf", "winonly"} <= {page.name for page in (world.site / "release/cpu").iterdir()}
    world.prove_every_line()


def test_rebuild_keeps_the_pages_while_their_source_is_down(world, monkeypatch):
    world.add("release", world.wheel("acme-core", "1.0", requires=["leaf"]))
    with monkeypatch.context() as patch, pytest.raises(wheelyard.InputError, match="left as they are"):
        patch.setattr(Bucket, "do_GET", lambda handler: handler.send_error(503))
        wheelyard.index_rebuild(world.site)
    assert "&&" not in world.rows()[0]["pip"]
    world.prove_every_line()


def test_floors_pythons_and_build_tags_are_told_apart(world):
    def wheel(version, tag, **options):
        return make_wheel(world.root / "dist", {}, "acme_core", version, tag, **options)

    floors = [wheel("1.0", f"py3-none-manylinux_2_{glibc}_x86_64") for glibc in (39, 17)]
    world.add("test", *floors, force=True)
    assert len(wheelyard.index_promote(world.site, "acme-core", "1.0").added) == 2
    newer = b"Metadata-Version: 2.1\nName: acme-core\nVersion: 3.0\nRequires-Python: >=3.12\n"
    world.add(
        "nightly",
        gone := wheel("1.5", "py3-none-any"),
        wheel("2.0", "py3-none-any"),
        wheel("3.0", "py3-none-any", metadata=newer),
    )
    assert wheelyard.index_prune(world.site, keep=1) == [gone.name]
    for build, torch in (("1", "2.14.0"), ("2", "2.14.1")):
        made = world.wheel("acme-ext", "1.0+cpu", HERE, [f"torch=={torch}"])
        world.add("test", made.rename(made.with_name(made.name.replace("+cpu-", f"+cpu-{build}-"))))
    assert [row["torch"] for row in world.rows() if row["project"] == "acme-ext"] == ["2.14.1"]


@pytest.fixture(scope="module")
def release_0_1_0(tmp_path_factory):
    folder = tmp_path_factory.mktemp("0.1.0")
    try:
        git(ROOT, "archive", "--output", folder / "src.tar", "62ed953", "src")
    except (subprocess.CalledProcessError, FileNotFoundError):
        pytest.skip("needs the repository's history")
    with tarfile.open(folder / "src.tar") as archive:
        archive.extractall(folder, filter="data")

    def run(*arguments):
        command = [sys.executable, "-m", "wheelyard", "index", *map(str, arguments)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(folder / "src")}, check=True)

    return run


def test_an_index_of_0_1_0_opens_whole(cli, world, release_0_1_0):
    site, flags = world.site, ["--channel", "test", "--torch-index", f"{world.url}/whl/{{accelerator}}"]
    release_0_1_0("add", site, world.wheel("acme-core", "0.5+cpu"), world.wheel("acme-core", "0.6+cpu"), *flags)
    release_0_1_0("prune", site, "--channel", "test", "--keep", "1", "--yes")
    release_0_1_0("yank", site, "acme-core", "0.6", "--channel", "test", "--reason", "bad")
    release_0_1_0("add", site, world.wheel("acme-core", "1.0+cpu", HERE, ["olddep", "torch==2.14.1"]), *flags)
    release_0_1_0("add", site, world.wheel("acme-core", "2.0rc1+cpu", HERE, ["newdep"]), *flags)
    elsewhere = world.wheel("acme-tools", "1.0", requires=["olddep"])
    release_0_1_0("add", site, elsewhere, "--files-url", f"{world.url}/dist", *flags)
    listing = site / "files/test/acme-core/wheels.json"
    old, untouched = (
        json.loads(listing.read_text()),
        {file: file.read_bytes() for file in site.rglob("*.*") if file.is_file()},
    )
    assert old["format"] == 1 and "0.1.0 made pages that link to 127.0.0.1" in cli("index", "verify", site).ok().out
    assert len(install_lines(site, "")) == 3
    assert all(file.read_bytes() == data for file, data in untouched.items())

    cli("index", "yank", site, "acme-core", "2.0rc1", "--channel", "test").ok()
    assert [row["pip"].count("--index-url") for row in world.rows()] == [1, 1]
    cli("index", "rebuild", site, "--dependency-index", f"{world.url}/pypi").ok()
    cli("index", "promote", site, "acme-core", "1.0").ok()
    world.prove_every_line()
    new = json.loads(listing.read_text())
    assert (new["format"], new["pruned"]) == (2, old["pruned"])
    assert all(entry.items() <= new["entries"][name].items() for name, entry in old["entries"].items())
    assert Path(site, "release/cpu/olddep").exists() and not Path(site, "release/cpu/newdep").exists()
