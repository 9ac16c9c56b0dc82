"""Writes the pages that derive from the code. A test fails when they have drifted."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from wheelyard.check.findings import RULES
from wheelyard.check.rules import GROUPS
from wheelyard.cli.main import COMMANDS, fill_parser
from wheelyard.config import reference

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- tools/generate_docs.py writes the rest of this page. -->\n"


def command_tables() -> str:
    text = ""
    for name, purpose in COMMANDS.items():
        parser = argparse.ArgumentParser(description=purpose)
        fill_parser(parser, name)
        text += "".join(_sections(name, parser))
    return text


def _sections(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if groups:
        for word, inner in groups[0].choices.items():
            yield from _sections(f"{name} {word}", inner)
        return
    purpose = parser.description or ""
    yield f"\n## `{name}`\n\n{purpose[0].upper()}{purpose[1:]}.\n"
    own = [a for a in parser._actions if a.dest not in ("help", "verbose", "debug") and a.help != argparse.SUPPRESS]
    if own:
        yield "\n| argument | meaning |\n|---|---|\n"
    for action in sorted(own, key=lambda action: bool(action.option_strings)):
        value = action.metavar or "|".join(map(str, action.choices or [action.dest.upper()]))
        words = [", ".join(action.option_strings), "" if action.nargs == 0 else str(value)]
        usage = " ".join(filter(None, words)) + "..." * (action.nargs in ("*", "+"))
        cells = [f"`{usage}`", (action.help or "") % vars(action)]
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def key_tables() -> str:
    text = ""
    for title, overridable in (("Keys of the whole project", False), ("Keys that an override can change", True)):
        text += f"\n## {title}\n\n| key | type | default | meaning |\n|---|---|---|---|\n"
        for key in reference.keys():  # noqa: SIM118
            if key.can_be_overridden == overridable:
                text += f"| `{key.name}` | {key.type} | {key.default} | {key.description} |\n"
    return text


def rule_tables() -> str:
    text = ""
    for module, title in GROUPS.items():
        text += f"\n## {title}\n\n| rule | severity | in `doctor` | it means |\n|---|---|---|---|\n"
        for rule in RULES.values():
            if rule.find.__module__.endswith(f".{module}"):
                text += f"| `{rule.name}` | {rule.severity} | {'yes' * (rule.scope == 'both')} | {rule.description} |\n"
    return text


def pages() -> dict[Path, str]:
    generated = {DOCS / "wheelyard.schema.json": json.dumps(reference.json_schema(), indent=1) + "\n"}
    for name, tables in {"commands.md": command_tables(), "config.md": key_tables(), "rules.md": rule_tables()}.items():
        generated[DOCS / name] = (DOCS / name).read_text(encoding="utf-8").partition(MARK)[0] + MARK + tables
    return generated


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
