"""The entry point, and the one handler of errors. Only the chosen command is imported."""

import argparse
import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

import wheelyard
from wheelyard.cli import flags
from wheelyard.errors import InputError, WheelyardError, suggest

COMMANDS = {
    "init": "look at a project and write its config",
    "matrix": "list a project's variants",
    "matrix test-infra": "stand in for pytorch/test-infra's matrix generator",
    "build": "build, repair, check and smoke-test each variant of a project",
    "smoke": "repeat the smoke test of built wheels, on a machine with a GPU",
    "cache": "show what the cache holds",
    "cache prune": "trim the cache",
    "repair": "vendor a wheel's outside libraries, and give it the tag that its binaries allow",
    "edit": "change a wheel's version, tags, requirements or members",
    "inspect": "show what is in a wheel",
    "diff": "show what changed between two wheels",
    "check": "say whether wheels will load and run",
    "doctor": "say why an installed package fails in an environment",
    "index": "publish wheels in an index with channels, on a folder or S3",
    "generate workflows": "write the GitHub workflows that build, check and publish the matrix",
    "generate images": "write Dockerfiles and a Bake file",
    "generate devcontainer": "write a development container for each accelerator",
    "generate rpm": "write a Fedora-style spec, or build an RPM of a wheel",
    "archive": "cut a C++ library archive, like libtorch's, from a wheel",
    "images": "list the project's container images, and build those that are not there yet",
    "ci plan": "decide a workflow run's channel and jobs",
    "ci filter": "choose the rows of a test matrix, as PyTorch's filter_test_configs.py does",
    "ci shard": "split tests into shards that take equally long",
    "ci pins": "show, verify, update or build the pinned commits of companion repositories",
    "ci free-disk": "delete the unused toolchains of a GitHub-hosted runner",
    "perf run": "time the project's workloads, and keep the result for this commit",
    "perf compare": "compare two sets of timings, and fail on a regression",
    "perf history": "chart the stored timings",
    "release cut": "create a release branch, and commit its changes there",
    "completion": "print the script that completes these commands in a shell",
}


def run() -> None:
    # A run is short, and makes many small objects and few cycles.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Under nohup it is ignored, and stays so.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str]) -> int:
    try:
        arguments = _with_whole_command(arguments)
        options = _parser(arguments).parse_args(arguments)
        status: int = options.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("wheelyard: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if "--debug" in arguments:
            raise
        from wheelyard.cli import terminal

        known = _explained(error)
        terminal.report_error(known)
        return known.exit_status
    return status


def _explained(error: Exception) -> WheelyardError:
    if isinstance(error, WheelyardError):
        return error
    if isinstance(error, OSError):
        from wheelyard.files import cache_root

        where, is_full = error.filename2 or error.filename, error.errno == errno.ENOSPC
        in_cache = str(where).startswith(str(cache_root())) or (is_full and not where)
        fix = "WHEELYARD_CACHE_DIR moves the cache, which is safe to delete, and TMPDIR the scratch files." * in_cache
        return InputError(f"{where}: {error.strerror}" if where else error.strerror or str(error), fix)
    if isinstance(error, MemoryError):
        return InputError("there is not enough memory")
    return InputError(f"wheelyard failed unexpectedly: {error!r}", "Run it again with --debug, and report the result.")


def _with_whole_command(arguments: Sequence[str]) -> list[str]:
    """A command of two words becomes one argument."""
    at = next((index for index, argument in enumerate(arguments) if not argument.startswith("-")), 0)
    command = " ".join(arguments[at : at + 2])
    return [*arguments[:at], command, *arguments[at + 2 :]] if command in COMMANDS else list(arguments)


def _explain_unknown(word: str, arguments: Sequence[str]) -> None:
    group = {name.partition(" ")[2]: text for name, text in COMMANDS.items() if name.startswith(f"{word} ")}
    if not group:
        raise InputError(f"there is no command {word!r}", suggest(word, COMMANDS))
    parser = argparse.ArgumentParser(prog=f"wheelyard {word}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, text in group.items():
        commands.add_parser(name, help=text)
    rest = arguments[arguments.index(word) + 1 :]
    if rest and rest[0] in ("-h", "--help"):
        parser.parse_args(rest[:1])
    problem = f"there is no command '{word} {rest[0]}'" if rest else f"`{word}` needs a second word"
    raise InputError(problem, suggest(rest[0] if rest else "", group))


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="wheelyard", description=(wheelyard.__doc__ or "").partition("\n")[0])
    parser.add_argument("-V", "--version", action="version", version=f"wheelyard {wheelyard.__version__}")
    flags.add_common(parser, default=False)
    chosen = next((argument for argument in arguments if not argument.startswith("-")), None)
    if chosen and chosen not in COMMANDS:
        _explain_unknown(chosen, arguments)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [chosen] if chosen else COMMANDS:
        command = commands.add_parser(name, help=COMMANDS[name], description=COMMANDS[name])
        if chosen:
            fill_parser(command, name)
    return parser


def fill_parser(parser: argparse.ArgumentParser, command: str) -> None:
    module = import_module("wheelyard.cli." + command.replace(" ", "_").replace("-", "_"))
    module.add_arguments(parser)
    flags.add_common(parser, default=argparse.SUPPRESS)
    parser.set_defaults(run=module.run)
