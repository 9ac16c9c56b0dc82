"""`wheelyard index`"""

import argparse
import shlex
import sys
from collections.abc import Callable

from wheelyard.cli import flags, terminal
from wheelyard.cli.terminal import Styled, say, tell
from wheelyard.index.publish import Published
from wheelyard.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(
        name: str, text: str, act: Callable[[argparse.Namespace], int], *operands: str
    ) -> argparse.ArgumentParser:
        sub = actions.add_parser(name, help=text, description=text)
        sub.add_argument("destination", metavar="DEST", help="a folder" + ", or s3://BUCKET/PREFIX" * (name != "serve"))
        for operand in operands:
            sub.add_argument(operand, metavar=operand.upper(), help=f"the {operand}, as it was published")
        flags.add_json(sub)
        flags.add_common(sub, argparse.SUPPRESS)
        sub.set_defaults(act=act)
        return sub

    adding = action("add", "publish wheels, or C++ archives", _add)
    add = adding.add_argument
    add("wheels", nargs="+", metavar="WHEEL|DIR|ZIP", help="wheels, folders of them, or archives")
    add("--channel", required=True, type=str.lower, help="like nightly, test or release")
    add("--force", action="store_true", help="publish without checking the wheels")
    add("--files-url", default="", metavar="URL", help="the wheels lie there, and DEST gets only pages")
    _add_sources(adding)
    add(
        "--pass-through",
        action=argparse.BooleanOptionalAction,
        help="whether to write pages for dependencies (default: as last time, or yes)",
    )

    promote = action("promote", "publish a version in another channel, or on PyPI", _promote, "project", "version")
    add = promote.add_argument
    add("--from", dest="source", metavar="CHANNEL", help="default: test, or release when going to PyPI")
    add("--to", default="release", type=str.lower, metavar="CHANNEL|pypi", help="default: release")
    add("--accelerator", help="the one that PyPI gets")
    add("--torch", metavar="X.Y", help="the one that PyPI gets")
    add("--max-size", default="", metavar="SIZE", help="your project's limit on PyPI, if it is not the default")
    add("--yes", action="store_true", help="upload to PyPI, and do not just write the copies")
    flags.add_wheel_dir(promote)

    add = action("prune", "remove old wheels", _prune).add_argument
    add("--channel", default="nightly", help="default: nightly")
    add("--keep", type=flags.positive, metavar="N", help="the newest versions of each project, accelerator and torch")
    add(
        "--older-than",
        type=lambda text: flags.positive(text.removesuffix("d")),
        metavar="DAYS",
        help="only wheels older than this",
    )
    add("--yes", action="store_true", help="remove them, and do not just list them")

    add = action("yank", "have installers pass a version over", _yank, "project", "version").add_argument
    add("--channel", default="release", help="default: release")
    add("--reason", default="", help="shown to those who pin it")
    add("--undo", dest="reason", action="store_const", const=None, help="offer it again")

    action("verify", "follow every link, compare every hash, and resolve every install line", _verify)
    rebuild = action("rebuild", "make all pages again from the wheels", _rebuild)
    _add_sources(rebuild)
    rebuild.add_argument("--no-pass-through", action="store_true", help="leave the pages of dependencies as they are")
    action("serve", "serve a folder on loopback", _serve).add_argument(
        "--port", type=int, default=8000, help="0 takes a free one"
    )


def _add_sources(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--torch-index", default="", metavar="URL", help="where users get torch; {accelerator} stands for a label")
    add("--dependency-index", default="", metavar="URL", help="where users get other dependencies, in place of PyPI")


def run(options: argparse.Namespace) -> int:
    status: int = options.act(options)
    return status


def _report(options: argparse.Namespace, result: Published) -> int:
    terminal.warn(*result.warnings)
    if options.json:
        terminal.print_json(result)
    else:
        say("\n".join([*result.added, f"{len(result.added):,} added, {len(result.unchanged):,} there already"]))
    return 0


def _list(options: argparse.Namespace, key: str, items: list[str], closing: str) -> None:
    if options.json:
        terminal.print_json({key: items})
    else:
        say("\n".join([*items, closing]))


def _add(options: argparse.Namespace) -> int:
    from wheelyard.index.add import index_add

    result = index_add(
        options.destination,
        options.wheels,
        options.channel,
        force=options.force,
        files_url=options.files_url,
        torch_index=options.torch_index,
        dependency_index=options.dependency_index,
        pass_through=options.pass_through,
    )
    return _report(options, result)


def _promote(options: argparse.Namespace) -> int:
    what = (options.destination, options.project, options.version)
    if options.to != "pypi":
        from wheelyard.index.manage import index_promote

        return _report(options, index_promote(*what, source=options.source or "test", target=options.to))
    from wheelyard.index.pypi import prepare_for_pypi, upload_to_pypi

    wheels = prepare_for_pypi(
        *what,
        options.wheel_dir,
        source=options.source or "release",
        accelerator=options.accelerator,
        torch=options.torch,
        max_size=options.max_size,
    )
    if options.yes:
        upload_to_pypi(wheels)
    names = [str(wheel) for wheel in wheels]
    _list(
        options,
        "wheels",
        names,
        "Uploaded." if options.yes else f"To upload them, pass --yes or run: twine upload {shlex.join(names)}",
    )
    return 0


def _prune(options: argparse.Namespace) -> int:
    from wheelyard.index.prune import index_prune

    names = index_prune(
        options.destination,
        channel=options.channel,
        keep=options.keep,
        older_than_days=options.older_than,
        dry_run=not options.yes,
    )
    _list(
        options,
        "removed" if options.yes else "would_remove",
        names,
        f"{len(names):,} " + ("removed" if options.yes else "would be removed; pass --yes"),
    )
    return 0


def _yank(options: argparse.Namespace) -> int:
    from wheelyard.index.manage import index_yank

    what, progress = (options.destination, options.project, options.version), _Notes()
    names = index_yank(*what, channel=options.channel, reason=options.reason, progress=progress)
    for note in progress.notes:
        tell(note)
    _list(options, "wheels", names, f"{len(names):,} {'restored' if options.reason is None else 'yanked'}")
    return 0


class _Notes(Progress):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, subject: str, text: str) -> None:
        self.notes.append(f"{subject}: {text}")


def _verify(options: argparse.Namespace) -> int:
    from wheelyard.index.verify import index_verify

    progress = _Notes()
    faults = index_verify(options.destination, progress=progress)
    if options.json:
        terminal.print_json({"faults": faults, "not_verified": progress.notes})
    elif faults:
        say("\n".join([*faults, *progress.notes, "`wheelyard index rebuild` mends pages, sidecars and lines."]))
    elif progress.notes:
        say("\n".join([*progress.notes, "Every link to the index's own files is right, and every hash."]))
    else:
        say("Every link and hash is right, and every install line resolves.")
    return int(bool(faults))


def _rebuild(options: argparse.Namespace) -> int:
    from wheelyard.index.rebuild import index_rebuild

    result = index_rebuild(
        options.destination,
        pass_through=not options.no_pass_through,
        torch_index=options.torch_index,
        dependency_index=options.dependency_index,
    )
    return _report(options, result)


def _serve(options: argparse.Namespace) -> int:
    from wheelyard.index.serve import index_server, install_lines

    with index_server(options.destination, options.port) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        lines = install_lines(options.destination, url)
        if options.json:
            terminal.print_json({"url": f"{url}/", "lines": lines})
        else:
            print(f"{url}/")
        sys.stdout.flush()
        for line in lines[:20]:
            tell(Styled(line, "dim"))
        server.serve_forever()
    return 0
