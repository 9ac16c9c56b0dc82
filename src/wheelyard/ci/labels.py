"""A pull request's labels and body, and the refusal of labels that are mistyped."""

import difflib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from wheelyard.ci.github import PullRequest
from wheelyard.config.project import Project
from wheelyard.errors import InputError, suggest

CONFIG, FLOW = "test-config/", "ciflow/"
_DECLARED = re.compile(r"""\bconfig["']?\s*:\s*["']?([\w.-]+)|\b(ciflow/[\w./-]*\w)""")


def fetch_pull_request(number: int) -> PullRequest | None:
    """None without a token. The event of a `ciflow` tag does not hold its pull request."""
    api, repository, token = (os.environ.get(f"GITHUB_{name}") for name in ("API_URL", "REPOSITORY", "TOKEN"))
    if not (api and repository and token):
        return None
    from wheelyard.web import read_source

    url = f"{api}/repos/{repository}/issues/{number}"
    try:
        return msgspec.json.decode(read_source(url, Path(), {"Authorization": f"Bearer {token}"}), type=PullRequest)
    except msgspec.DecodeError as error:
        raise InputError(f"{url} cannot be read: {error}") from None


def refuse_mistyped(project: Project, labels: Iterable[str], own: set[str]) -> None:
    """`own` are those that mean something to this job. A label may also be meant for another job."""
    ci = project.config.ci
    known = own | {label.lower() for label in (*ci.labels, *ci.implied_labels, ci.all_label)}
    suspects = [label for label in sorted(set(labels) - known) if _looks_meant(label, own)]
    known |= _declared_in_workflows(project) if suspects else set()
    for label in (label for label in suspects if label not in known):
        fix = suggest(label, sorted(known)) + " If it is meant for another job, list it in `ci.labels`."
        raise InputError(f"nothing is known by the label {label}", fix)


def _looks_meant(label: str, own: set[str]) -> bool:
    prefix, slash, _ = label.replace(":", "/").partition("/")
    near = difflib.get_close_matches
    return bool(near(f"{prefix}/", (CONFIG, FLOW), cutoff=0.85) if slash else near(label, own, cutoff=0.88))


def _declared_in_workflows(project: Project) -> set[str]:
    top = project.repository / ".github"
    texts = (file.read_text(errors="replace") for file in (*top.glob("*.y*ml"), *top.glob("workflows/*.y*ml")))
    return {(flow or CONFIG + config).lower() for text in texts for config, flow in _DECLARED.findall(text)}
