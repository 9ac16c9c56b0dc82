import html
import json
import os
import re
import subprocess
import sys
import threading
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

import wheelyard
from wheelyard.index import s3, stores
from wheelyard.index.serve import index_server, install_lines

from support import indexes
from support.binaries import needs
from support.projects import write
from support.servers import serving
from support.wheels import info_file, make_wheel, wheel_members, write_zip

PURE = "py3-none-any"


@pytest.fixture(autouse=True)
def no_other_index(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def wheel(tmp_path):
    def make(version="1.0", name="demo", build="", files=None, **options):
        members = wheel_members(
            files or {f"{name}.py": f"V = '{version}{build}'".encode()}, name, version, PURE, **options
        )
        (tmp_path / "dist").mkdir(exist_ok=True)
        return write_zip(tmp_path / "dist" / "-".join(filter(None, [name, version, build, f"{PURE}.whl"])), members)

    return make


@pytest.fixture(scope="module")
def moto():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path, monkeypatch):
    """An empty destination, and the URL that serves it."""
    if request.param == "folder":
        with serving(tmp_path) as url:
            yield str(tmp_path / "site"), f"{url}/site"
        return
    endpoint, bucket = request.getfixturevalue("moto"), os.urandom(6).hex()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "x", "SECRET_ACCESS_KEY": "x", "DEFAULT_REGION": "us-east-1"}
    for name, value in (settings | {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    client = boto3.client("s3")
    client.create_bucket(Bucket=bucket)
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": f"arn:aws:s3:::{bucket}/*"}
    client.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))
    yield f"s3://{bucket}/whl", f"{endpoint}/{bucket}/whl"


def fetch(url):
    with urllib.request.urlopen(url) as response:
        fetch.headers = response.headers
        return response.read().decode()


def listed(url):
    return re.findall(r">([^<]+\.whl)</a>", fetch(url))


def install(line, folder):
    return sorted(f"{name}-{version}" for name, (version, _) in indexes.install(line, folder).items())


@pytest.mark.parametrize("tool", ["pip", "uv pip"])
def test_installers_get_the_right_variant(cli, place, wheel, tmp_path, tool):
    destination, url = place
    cli("index", "add", destination, wheel(name="helper"), "--channel", "release").ok()
    variants = [
        wheel(f"1.0+{label}", requires=["helper"]) for label in ("cpu.torch2.14", "cu130.torch2.13", "cu130.torch2.14")
    ]
    cli("index", "add", destination, *variants, "--channel", "release").ok()
    for folder, label in {"cpu": "cpu.torch2.14", "cu130/torch2.13": "cu130.torch2.13"}.items():
        assert install(f"{tool} install demo --index-url {url}/release/{folder}/", tmp_path / "env") == [
            f"demo-1.0+{label}",
            "helper-1.0",
        ]
    cli("index", "verify", destination).ok()


def test_pages(cli, place, wheel):
    destination, url = place
    metadata = (
        b'Metadata-Version: 2.1\r\nName: My.Demo\r\nVersion: 1.0+cu130\r\nRequires-Python: >=3.10,<4"><script>\r\n'
    )
    first = wheel("1.0+cu130", "my_demo", metadata=metadata)
    cli("index", "add", destination, first, "--channel", "test").ok()
    page = fetch(f"{url}/test/cu130/my-demo/")
    if destination.startswith("s3"):
        assert (fetch.headers["Content-Type"], fetch.headers["Cache-Control"]) == (
            "text/html; charset=utf-8",
            "no-cache",
        )
    assert "<script>" not in page
    [file] = json.loads(fetch(f"{url}/test/cu130/my-demo/index.json"))["files"]
    assert f'href="{file["url"]}#sha256={file["hashes"]["sha256"]}"' in page
    assert ("%2Bcu130" in file["url"], file["size"]) == (True, first.stat().st_size)
    assert fetch(urllib.parse.urljoin(f"{url}/test/cu130/my-demo/", file["url"] + ".metadata")).encode() == metadata
    assert cli("index", "add", destination, first, wheel("1.1+cu130", "my_demo"), "--channel", "test", "--json").json[
        "unchanged"
    ] == [first.name]
    cli("index", "rebuild", destination).ok()
    assert json.loads(fetch(f"{url}/test/cu130/my-demo/index.json"))["files"][0] == file
    cli("index", "add", destination, wheel("1.0+cu130", "my_demo"), "--channel", "test").fails(2, "other contents")


def test_wheels_that_fail_their_check_are_refused_unless_forced(cli, wheel, tmp_path):
    renamed = wheel().rename(tmp_path / f"demo-1.0+cpu-{PURE}.whl")
    cli("index", "add", "site", wheel("2.0"), renamed, "--channel", "test").fails(1, "identity-mismatch")
    assert not (tmp_path / "site").exists()
    cli("index", "add", "site", renamed, "--channel", "test", "--force").ok()
    cli("index", "add", "site", renamed, "--channel", "../x").fails(2, "cannot name a channel")


def test_text_from_a_wheel_stays_out_of_install_lines(cli, wheel, tmp_path):
    cli(
        "index", "add", "site", wheel("1.0+cpu", requires=["torch===`id`"]), "--channel", "test", "--no-pass-through"
    ).ok()
    assert "`id`" not in (tmp_path / "site/index.html").read_text()


def test_pages_that_a_person_wrote_stay(cli, wheel, tmp_path):
    mine = {"index.html": "My site", "test/cpu/other/index.html": "My links"}
    site = write(tmp_path / "site", mine)
    cli("index", "add", site, wheel(), "--channel", "test").ok()
    cli("index", "rebuild", site).ok()
    cli("index", "add", site, wheel(name="other"), "--channel", "test").fails(2, "in the way")
    assert {name: (site / name).read_text() for name in mine} == mine
    assert '"demo"' in (site / "install.html").read_text()
    (site / "test/cpu/other/index.html").unlink()
    cli("index", "add", site, wheel(name="other"), "--channel", "test").ok()
    cli("index", "verify", site).ok()


def test_promote_yank_and_prune(cli, place, wheel, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "_PART", 5 << 20)
    destination, url = place
    large = wheel("1.0+cpu", build="10", files={"demo.bin": os.urandom(6 << 20)})
    cli(
        "index",
        "add",
        destination,
        wheel("1.0+cpu", build="9"),
        large,
        wheel("1.0.1+cpu"),
        wheel("1.0+cpu", "demo_more"),
        "--channel",
        "test",
    ).ok()
    for version in ("1.0", "1.0.1"):
        cli("index", "promote", destination, "Demo", version).ok()
    assert listed(f"{url}/release/cpu/demo/") == [large.name, f"demo-1.0.1+cpu-{PURE}.whl"]
    cli("index", "promote", destination, "demo", "1.1").fails(2, "no demo 1.1")
    cli("index", "yank", destination, "demo", "1.0.1", "--reason", "<broken>").ok()
    assert install(f"pip install demo --index-url {url}/release/cpu/", tmp_path / "env") == ["demo-1.0+cpu"]

    nightlies = [wheel(f"2.0.dev2020010{day}+cpu") for day in (1, 2, 3)]
    cli("index", "add", destination, *nightlies, rare := wheel("2.0.dev20200101+cu130"), "--channel", "nightly").ok()
    assert nightlies[0].name in cli("index", "prune", destination, "--keep", "2").ok().out
    assert len(listed(f"{url}/nightly/cpu/demo/")) == 3
    cli("index", "prune", destination, "--keep", "1", "--older-than", "30d", "--yes").ok()
    assert listed(f"{url}/nightly/cpu/demo/") + listed(f"{url}/nightly/cu130/demo/") == [nightlies[2].name, rare.name]
    assert len([key for key in stores.open_store(destination).keys("files/nightly/") if ".whl" in key]) == 4
    cli("index", "add", destination, nightlies[0], "--channel", "nightly").fails(2, "pruned")
    cli("index", "verify", destination).ok()


def test_publishers_at_once_lose_nothing(place, wheel):
    destination, url = place
    wheels = [wheel(f"1.{n}+{label}") for n in range(3) for label in ("cpu", "cu130.torch2.14")] + [
        wheel(f"1.{n}", "helper") for n in range(2)
    ]

    def publish(path):
        subprocess.run(
            [sys.executable, "-m", "wheelyard", "index", "add", destination, path, "--channel", "test"], check=True
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(publish, wheels))
    assert wheelyard.index_verify(destination) == []
    assert [
        len(listed(f"{url}/test/{page}/")) for page in ("cpu/demo", "cu130/torch2.14/demo", "cu130/torch2.14/helper")
    ] == [3, 3, 2]


def test_a_publisher_that_loses_a_race_keeps_its_requirements(wheel, tmp_path, monkeypatch):
    real, lost = stores.FolderStore.write, []

    def lose_once(store, key, *arguments):
        if key.endswith("/wheels.json") and not lost:
            lost.append(key)
            return False
        return real(store, key, *arguments)

    monkeypatch.setattr(stores.FolderStore, "write", lose_once)
    wheelyard.index_add("site", [wheel(requires=["more"])], "test", pass_through=False)
    assert json.loads((tmp_path / "site" / lost[0]).read_text())["requirements"].popitem()[1] == ["more"]


class Killed(BaseException):
    pass


def test_a_publisher_killed_at_any_write_leaves_no_dead_link(wheel, tmp_path, monkeypatch):
    old, new = wheel("1.0", "helper"), wheel("1.0+cu130.torch2.14")
    for survived in range(100):
        site = tmp_path / f"site{survived}"
        wheelyard.index_add(site, [old], "test")
        writes, real = iter(range(survived)), stores.FolderStore.write

        def write_or_die(*arguments, writes=writes, real=real):
            if next(writes, None) is None:
                raise Killed
            return real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(stores.FolderStore, "write", write_or_die)
            try:
                wheelyard.index_add(site, [new], "test")
                break
            except Killed:
                pass
        for page in site.glob("test/**/index.html"):
            for link in re.findall(r'href="([^"#]+)', page.read_text()):
                assert (page.parent / urllib.parse.unquote(link) / ("index.html" * link.endswith("/"))).is_file()
        wheelyard.index_add(site, [new], "test")
        assert wheelyard.index_verify(site) == []
    assert survived > 10


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_a_rerun_mends_a_page_that_lacks_its_copy_on_s3(wheel, place, monkeypatch):
    from wheelyard.index.s3 import S3Store

    destination, url = place
    S3Store(destination).write("test/cpu/demo/", b"", None)
    wheelyard.index_add(destination, [wheel("1.0+cpu")], "test")
    new, real = wheel("1.1+cpu"), S3Store.write

    def write_or_die(store, key, *rest):
        if key == "test/cpu/demo/":
            raise Killed
        return real(store, key, *rest)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(S3Store, "write", write_or_die)
        wheelyard.index_add(destination, [new], "test")
    assert "test/cpu/demo/ does not list the right files and hashes" in wheelyard.index_verify(destination)
    wheelyard.index_add(destination, [new], "test")
    assert wheelyard.index_verify(destination) == []
    with urllib.request.urlopen(f"{url}/test/cpu/demo/") as page:
        assert b"demo-1.1" in page.read() and page.headers.get_content_type() == "text/html"


def test_verify_finds_damage_and_rebuild_needs_only_the_wheels(cli, wheel, tmp_path):
    cli("index", "add", "site", wheel("1.0+cpu"), wheel("1.1+cu130"), "--channel", "release").ok()
    page = (tmp_path / "site/release/cpu/demo/index.html").read_text()
    write(
        tmp_path / "site",
        {f"files/release/demo/demo-1.0+cpu-{PURE}.whl.metadata": "x", "release/cu130/demo/index.json": "{"},
    )
    assert len(cli("index", "verify", "site", "--json").json["faults"]) == 2
    for state in ("wheelyard-index.json", "files/release/demo/wheels.json"):
        (tmp_path / "site" / state).unlink()
    cli("index", "rebuild", "site").ok()
    cli("index", "verify", "site").ok()
    assert re.findall(r'href="[^"]+"', (tmp_path / "site/release/cpu/demo/index.html").read_text()) == re.findall(
        r'href="[^"]+"', page
    )
    write(tmp_path / "site", {"wheelyard-index.json": '{"format": 3}'})
    cli("index", "add", "site", wheel("3"), "--channel", "release").fails(2, "format 3")


def test_wheels_that_live_elsewhere_and_json_from_our_server(cli, wheel, tmp_path):
    with serving(wheel("1.0+cpu").parent) as assets:
        cli("index", "add", "site", "dist", "--channel", "release", "--files-url", assets).ok()
        assert not list(tmp_path.glob("site/**/*.whl"))
        cli("index", "verify", "site").ok()
        with index_server("site") as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}/release/cpu/"
            assert json.loads(
                fetch(urllib.request.Request(url, headers={"Accept": "application/vnd.pypi.simple.v1+json"}))
            )["projects"]
            for tool in ("pip", "uv pip"):
                assert install(f"{tool} install demo --index-url {url}", tmp_path / "env") == ["demo-1.0+cpu"]
            server.shutdown()


def test_promotion_to_pypi(cli, wheel, tmp_path, monkeypatch):
    cli("index", "add", "site", wheel("1.0+cpu"), wheel("1.0+cu130"), "--channel", "release").ok()
    cli("index", "promote", "site", "demo", "1.0", "--to", "pypi").fails(2, "--accelerator")
    cli("index", "promote", "site", "demo", "1.0", "--to", "pypi", "--accelerator", "cu130", "--max-size", "1B").fails(
        1, "budget"
    )
    assert not (tmp_path / "wheelhouse").exists()
    received = []

    class Upload(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Upload) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("UV_PUBLISH_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("UV_PUBLISH_TOKEN", "x")
        [copy] = (
            cli("index", "promote", "site", "demo", "1.0", "--to", "pypi", "--accelerator", "CU130", "--yes", "--json")
            .ok()
            .json["wheels"]
        )
    assert b"Version: 1.0\n" in info_file(copy, "METADATA")
    assert Path(copy).read_bytes() in received[0]


def test_a_line_has_one_step_just_while_its_dependencies_have_pages(cli, wheel, tmp_path):
    def steps():
        return [line.count("pip install") for line in install_lines("site", "")]

    wheelyard.index_add("others", [wheel(name="first"), wheel(name="second")], "pypi")
    with serving(tmp_path) as url:
        add = ["index", "add", "site", "--channel", "test"]
        warning = cli(*add, wheel(requires=["first"]), "--dependency-index", "http://127.0.0.1:1").ok().err
        assert "http://127.0.0.1:1/first/ cannot be reached" in warning and steps() == [2]
        cli(*add, wheel(requires=["first"]), "--dependency-index", f"{url}/others/pypi/cpu").ok()
        assert steps() == [1]
        cli(*add, wheel(name="more", requires=["second"]), "--no-pass-through").ok()
        cli(*add, wheel("2.0", requires=["first"])).ok()
        assert steps() == [2, 2]
        cli(*add, wheel("2.0", requires=["first"]), "--pass-through").ok()
        assert steps() == [1, 1]
        assert install(f"pip install more --index-url {url}/site/test/cpu/", tmp_path / "env") == [
            "more-1.0",
            "second-1.0",
        ]


def test_torchvision_comes_from_where_torch_does(cli, wheel, tmp_path, monkeypatch):
    for channel, label in (("pypi", ""), ("pytorch", "+cu126")):
        pair = [wheel(f"2.14.1{label}", "torch"), wheel(f"0.29.1{label}", "torchvision", requires=["torch==2.14.1"])]
        wheelyard.index_add("others", pair, channel, pass_through=False)
    with serving(tmp_path) as url:
        flags = [
            "--channel",
            "test",
            "--dependency-index",
            f"{url}/others/pypi/cpu",
            "--torch-index",
            f"{url}/others/pytorch/{{accelerator}}",
        ]
        cli("index", "add", "site", wheel("1.0+cu126", requires=["torchvision"]), *flags).ok()
        installed = install(f"pip install demo --index-url {url}/site/test/cu126/", tmp_path / "env")
    assert installed == ["demo-1.0+cu126", "torch-2.14.1+cu126", "torchvision-0.29.1+cu126"]


def shown_by_chromium(url, profile):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [
        f"--user-data-dir={profile}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    page = subprocess.run(
        ["chromium", *flags, "--dump-dom", url], capture_output=True, text=True, check=True, timeout=60
    ).stdout
    return {name: html.unescape(text) for name, text in re.findall(r'<pre id="(\w+)">(.*?)</pre>', page, re.DOTALL)}


@needs("chromium")
@pytest.mark.parametrize("flags", [[], ["--no-pass-through"]])
@pytest.mark.parametrize("requirement", ["torch==2.14.1", "torch>=2.13", "torchvision"])
def test_the_landing_pages_lines_install_the_right_torch(cli, wheel, tmp_path, monkeypatch, flags, requirement):
    """Beside a stand-in for PyPI that has a newer `demo` and another torch, and one for PyTorch's index."""
    others = tmp_path / "others"
    in_both = [make_wheel(others, {}, "leaf", tag=PURE)]
    plain, *visions = (wheel(f"0.29.1{x}", "torchvision", requires=["torch==2.14.1"]) for x in ("", "+cpu", "+cu126"))
    on_pypi = [plain, wheel("9.0"), wheel("2.14.1", "torch"), wheel("1.0", "extra")]
    wheelyard.index_add(others, in_both + on_pypi, "pypi", pass_through=False)
    torches = [
        wheel(f"{version}+{label}", "torch", requires=["leaf"])
        for version in ("2.13.0", "2.14.1")
        for label in ("cpu", "cu126")
    ]
    wheelyard.index_add(others, in_both + torches + visions, "pytorch", pass_through=False)
    with serving(tmp_path) as url:
        monkeypatch.setenv("PIP_INDEX_URL", f"{url}/others/pypi/cpu")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{url}/others/pypi/cpu")
        ours = [wheel(f"1.0+{label}", requires=[requirement, "torchvision", "extra"]) for label in ("cpu", "cu126")]
        outcome = cli(
            "index",
            "add",
            "site",
            *ours,
            "--channel",
            "release",
            "--torch-index",
            f"{url}/others/pytorch/{{accelerator}}",
            f"--dependency-index={url}/others/pypi/cpu",
            *flags,
        ).ok()
        assert not outcome.err
        lines = shown_by_chromium(f"{url}/site/#accelerator=cu126", tmp_path / "profile")
        assert ("&&" in lines["pip"]) == bool(flags)
        write(
            tmp_path / "app",
            {"pyproject.toml": lines["project"].replace("[project]", '[project]\nname = "app"\nversion = "1"')},
        )
        for line in (lines["pip"], lines["uv"], "cd app && uv sync --active"):
            assert install(line, tmp_path / "env") == [
                "demo-1.0+cu126",
                "extra-1.0",
                "leaf-1.0",
                "torch-2.14.1+cu126",
                "torchvision-0.29.1+cu126",
            ], line


def test_archives_are_published_with_a_latest_name(cli, tmp_path, place):
    destination, url = place

    def archive(version):
        return write_zip(
            tmp_path / f"libdemo-{version}+cpu-linux_x86_64.zip", {"libdemo/build-version": version.encode()}
        )

    def fetched(path):
        with urllib.request.urlopen(f"{url}/archives/{path}") as response:
            return response.read()

    old, new = archive("2.0.dev20270101"), archive("2.0.dev20270102")
    for file in (old, new, archive("1.9.dev20261231"), old):
        cli("index", "add", destination, file, "--channel", "nightly").ok()
    assert fetched("nightly/libdemo/libdemo-latest%2Bcpu-linux_x86_64.zip") == new.read_bytes()
    assert len(cli("index", "prune", destination, "--keep", "1", "--yes", "--json").json["removed"]) == 2
    assert fetched("nightly/libdemo/").count(b"<a ") == 2
    cli("index", "add", destination, archive("2.0"), "--channel", "test").ok()
    cli("index", "promote", destination, "libdemo", "2.0").ok()
    assert fetched("release/libdemo/libdemo-2.0%2Bcpu-linux_x86_64.zip") == archive("2.0").read_bytes()
    cli("index", "verify", destination).ok()
    cli("index", "add", destination, write_zip(new, {"other": b""}), "--channel", "nightly").fails(2, "other contents")
