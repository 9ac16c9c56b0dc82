import os

import pytest

from support.projects import make_project, write
from support.servers import serving
from support.wheels import make_wheel

PLACES = {
    "pip's user file": {"config/pip/pip.conf": "[global]\nindex-url = {url}"},
    "pip's extra index": {
        "config/pip/pip.conf": "[global]\nindex-url = {url}/empty\n[install]\nextra_index_url =\n  {url}"
    },
    "pip's find-links": {
        "config/pip/pip.conf": "\ufeff[install]\r\nno-index = yes\r\nfind-links = {url}/private-backend/\r\n"
    },
    "uv's user file": {"config/uv/uv.toml": '[[index]]\nurl = "{url}"\ndefault = true'},
    "uv.toml in the project": {"p/uv.toml": 'index-url = "{url}"'},
    "a workspace above": {"pyproject.toml": '[[tool.uv.index]]\nname = "own"\nurl = "{url}"\ndefault = true'},
    "a list of sources, beside uv.toml": {
        "uv.toml": 'index-url = "{url}/empty"',
        "pyproject.toml": '[tool.uv]\nworkspace.members = ["p"]\n'
        'sources.private_backend = [{{index = "none", marker = "os_name == \\"nt\\""}}, {{index = "own"}}]\n'
        '[[tool.uv.index]]\nname = "own"\nurl = "{url}"\nexplicit = true',
    },
    "a path": {
        "pyproject.toml": '[tool.uv]\nworkspace.members = ["p"]\nno-index = true\n'
        'sources.private_backend.path = "site/private-backend/private_backend-1.0-py3-none-any.whl"'
    },
    "an explicit index": {
        "pyproject.toml": '[tool.uv]\nworkspace.members = ["p"]\nindex-url = "{url}/empty"\nsources.private_backend.index = "own"\n'
        '[[tool.uv.index]]\nname = "own"\nurl = "{url}"\nexplicit = true'
    },
}
BACKEND = """
import shutil
def build_wheel(folder, *_, **__):
    shutil.copy("demo-1.0-py3-none-any.whl", folder)
    return "demo-1.0-py3-none-any.whl"
"""


@pytest.mark.parametrize("place", PLACES)
def test_an_index_that_is_set_only_in_a_config_file_is_used(cli, tmp_path, monkeypatch, place):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    make_wheel(
        tmp_path / "site/private-backend", {"private.py": BACKEND.encode()}, "private_backend", tag="py3-none-any"
    )
    project = make_project(tmp_path / "p", "compiler-cache = false")
    make_wheel(project, {"demo.py": b""}, "demo", "1.0", "py3-none-any")
    write(project, {"pyproject.toml": '[build-system]\nrequires = ["private-backend"]\nbuild-backend = "private"'})
    with serving(tmp_path / "site") as url:
        write(tmp_path, {name: text.format(url=url) for name, text in PLACES[place].items()})
        assert "demo-1.0-py3-none-any.whl" in cli("build", project).ok().out
