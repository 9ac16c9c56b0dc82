import argparse
import inspect
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib

import jsonschema
import pytest

import wheelyard
from wheelyard import list_variants
from wheelyard.cli.main import COMMANDS, fill_parser

from support.projects import ROOT, write

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
SCHEMA = ROOT / "docs/wheelyard.schema.json"


def test_generated_pages_have_not_drifted():
    for path, text in runpy.run_path(ROOT / "tools/generate_docs.py")["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run tools/generate_docs.py"


def test_every_config_in_the_docs_loads_and_fits_the_schema(tmp_path):
    blocks = [
        block
        for page in PAGES
        for block in re.findall(r"```toml\n(\[+tool\.wheelyard.*?)```", page.read_text(), re.DOTALL)
    ]
    assert blocks
    for block in blocks:
        assert list_variants(write(tmp_path, {"pyproject.toml": block})).variants
        jsonschema.validate(tomllib.loads(block)["tool"]["wheelyard"], json.loads(SCHEMA.read_text()))


@pytest.mark.parametrize("config", [{"pyton": "3.12"}, {"torch-pin": "loose"}, {"overrides": [{"smoke": "a"}]}])
def test_the_schema_refuses_what_the_loader_does(config):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, json.loads(SCHEMA.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def shell(tmp_path):
    """Runs a script as a reader would, beside a copy of the examples."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120

    def run(script):
        done = subprocess.run(["bash", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_tutorial_runs(shell):
    assert "\nHello, wheels!\n" in shell("".join(blocks_of("docs/tutorial.md", "sh")))
    [shown] = blocks_of("docs/tutorial.md", "toml")
    real = (ROOT / "examples/torch-axpy/pyproject.toml").read_text()
    assert tomllib.loads(shown)["tool"]["wheelyard"] == tomllib.loads(real)["tool"]["wheelyard"]


@pytest.mark.heavy
def test_the_readme_takes_a_project_to_an_index(shell, tmp_path):
    project = tmp_path / "examples/hello/pyproject.toml"
    project.write_text(project.read_text().partition("[tool.wheelyard]")[0].replace(">=3.10", ">=3.11,<3.13"))
    steps, _, serve = blocks_of("README.md", "sh")[1].rstrip().rpartition("\n")
    shell(f"cd examples/hello\n{steps}\ntimeout 3 {serve.partition('#')[0]} 2> served || true")
    assert "pip install hello==1.0.0 --index-url " in (project.parent / "served").read_text()
    assert len(list(project.parent.glob("site/files/release/hello/*.whl"))) == 2


def test_the_api_page_runs_and_names_every_function(shell, tmp_path):
    [script] = blocks_of("docs/api.md", "python")
    shell(f"python -c {shlex.quote(script)}")
    assert list(tmp_path.glob("dist/hello-1.0.0-2-*.whl"))
    page = (ROOT / "docs/api.md").read_text()
    functions = [name for name in wheelyard.__all__ if inspect.isfunction(getattr(wheelyard, name))]
    assert not [name for name in functions if f"`{name}(" not in page]
    for name, arguments in re.findall(r"`([a-z_]+)\(([^`]*)\)`", page):
        named = re.findall(r"(?:^|, )([a-z_]+)\b", arguments)
        assert set(named) <= set(inspect.signature(getattr(wheelyard, name)).parameters), name


def test_the_completion_line_works(shell):
    [line] = blocks_of("docs/commands.md", "sh")
    assert "wheelyard" in shell(f"{line}complete -p")


def test_every_command_line_in_the_docs_parses():
    scripts = [block for page in PAGES for block in blocks_of(page, "sh")]
    lines = re.findall(r"(?:^|&& |run )wheelyard (.*?)(?= # | && | > |$)", "".join(scripts), re.MULTILINE)
    lines += [line for page in PAGES for line in re.findall(r"`wheelyard ([a-z][^`]*)`", page.read_text())]
    assert len(lines) > 30
    for line in lines:
        # Brackets mark what is optional, and bars part the choices.
        words = shlex.split(re.sub(r"\|\S*|[][]", "", line))
        name = " ".join(words[:2]) if " ".join(words[:2]) in COMMANDS else words[0]
        parser = argparse.ArgumentParser(prog=line)
        fill_parser(parser, name)
        parser.parse_args(words[len(name.split()) :])
