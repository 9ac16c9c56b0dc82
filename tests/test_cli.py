import ast
import subprocess
import sys
from pathlib import Path

import pytest

import wheelyard
from wheelyard import process
from wheelyard.cli import terminal
from wheelyard.cli.main import COMMANDS

from support.processes import is_running, wait_for


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(cli, command):
    assert f"usage: wheelyard {command}" in cli(command, "--help").ok().out


def test_version_imports_no_feature():
    done = subprocess.run(
        [sys.executable, "-Ximporttime", "-m", "wheelyard", "--version"], capture_output=True, text=True
    )
    assert done.stdout == f"wheelyard {wheelyard.__version__}\n"
    assert "msgspec" not in done.stderr


def test_usage_errors(cli):
    cli("biuld").fails(2, "Did you mean 'build'")
    cli("repair", "missing-1-py3-none-any.whl").fails(2, "missing-1-py3-none-any.whl", "No such file")
    with pytest.raises(FileNotFoundError):
        cli("repair", "missing-1-py3-none-any.whl", "--debug")


def test_the_lazy_and_the_typed_exports_are_the_same():
    tree = ast.parse(Path(wheelyard.__file__).read_text())
    typed = {
        name.asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for name in node.names if name.asname
    }
    assert typed == set(wheelyard.__all__)
    assert all(callable(getattr(wheelyard, name)) for name in wheelyard.__all__)


def test_text_from_wheels_cannot_steer_a_terminal_or_a_runner(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    terminal.say("\x1b[2J\n  ::stop-commands::x")
    assert capsys.readouterr().out == "?[2J\n  : :stop-commands::x\n"
    terminal.github_summary("Wheels", ["name"], [["<b>|"]])
    assert "| &#60;b&#62;&#124; |" in (tmp_path / "summary").read_text()


@pytest.mark.parametrize(
    ("words", "offered"), [(["gen"], "generate"), (["ci", "sh"], "shard"), (["index", "add", "--cha"], "--channel")]
)
def test_bash_completes_commands_and_flags(cli, words, offered):
    script = cli("completion", "bash").ok().out
    ask = f"COMP_WORDS=(wheelyard {' '.join(words)}); COMP_CWORD={len(words)}; _shtab_wheelyard; echo ${{COMPREPLY[@]}}"
    assert subprocess.run(["bash"], input=f"{script}\n{ask}", capture_output=True, text=True).stdout.split() == [
        offered
    ]


def test_stopping_reaches_what_a_child_started_in_a_group_of_its_own():
    """As under buildah's chroot isolation, the one between dies without passing the signal on."""
    script = (
        "import subprocess; p = subprocess.Popen(['sleep', '4243'], process_group=0); print('up', flush=True); p.wait()"
    )

    def interrupt(line):
        if line == "up":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        process.run([sys.executable, "-c", script], log=interrupt)
    wait_for(lambda: not is_running("sleep 4243"), 5)
