"""Chooses the rows of a test matrix, with the steps and the outputs of PyTorch's filter_test_configs.py."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from wheelyard import process
from wheelyard.ci.github import Event, Label, PullRequest, with_implied
from wheelyard.ci.jobrecords import JobRecord, covering, records_for
from wheelyard.ci.labels import CONFIG, FLOW, fetch_pull_request, refuse_mistyped
from wheelyard.config.project import Project
from wheelyard.errors import InputError
from wheelyard.support.git import git

Row = dict[str, Any]
SWITCHES = (
    "keep-going",
    "ci-verbose-test-logs",
    "ci-test-showlocals",
    "ci-no-test-timeout",
    "ci-no-td",
    "ci-td-distributed",
)
_LEAK_LABEL, _LEAK_MODE, _RERUN_MODE = "enable-mem-leak-check", "mem_leak_check", "rerun_disabled_tests"
_DEEPEST = 32
_FLOW_TAG = re.compile(r"(ciflow/.+)/(?:([0-9a-f]{40})|(\d+))")


class FilterRequest(msgspec.Struct, frozen=True, kw_only=True):
    """What is left empty comes from GitHub's event, or from the config."""

    test_matrix: str
    selected_test_configs: str = ""
    workflow: str = ""
    job_name: str = ""
    pr_number: str = ""
    tag: str = ""
    event_name: str = ""
    schedule: str = ""
    branch: str | None = None
    labels: Sequence[str] = ()
    body: str = ""
    ciflow: str = ""
    """The flow that rows belong to if they name none."""
    disabled_jobs: str = ""
    unstable_jobs: str = ""


class Dropped(msgspec.Struct, frozen=True):
    row: Row
    reason: str


class Filtered(msgspec.Struct, frozen=True):
    rows: list[Row]
    dropped: list[Dropped]
    is_unstable: bool
    switches: dict[str, bool]
    reenabled_issues: list[str]
    flows: list[str]
    warnings: list[str]


def filter_matrix(request: FilterRequest, project: Path | str = ".", *, config: Path | str | None = None) -> Filtered:
    return _Filter(Project(project, config), request, Event.current()).apply()


def _config_of(row: Row) -> str:
    return str(row.get("config", "")).strip().lower()


def parse_matrix(text: str) -> list[Row]:
    import yaml

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        pass

    # 3.10 must not become 3.1.
    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    Loader.add_constructor(
        "tag:yaml.org,2002:float",
        lambda loader, node: number if str(number := loader.construct_yaml_float(node)) == node.value else node.value,
    )
    try:
        depth = 0
        for event in yaml.parse(text := text.removeprefix("\ufeff"), Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEEPEST or isinstance(event, yaml.AliasEvent):
                raise InputError(f"the test matrix has a YAML alias, or is nested beyond the limit of {_DEEPEST}")
        matrix = yaml.load(text, Loader)
        if not (rows := msgspec.convert(matrix, dict[str, list[Row]])["include"]):
            raise InputError("the test matrix has no rows")
        return rows
    except (yaml.YAMLError, msgspec.ValidationError, KeyError) as error:
        cause = "it has no `include`" if isinstance(error, KeyError) else " ".join(str(error).split())
        fix = 'Write it like {include: [{config: "default", shard: 1}]}.'
        raise InputError(f"the test matrix cannot be read: {cause if text.strip() else 'it is empty'}", fix) from None


class _Filter:
    def __init__(self, project: Project, request: FilterRequest, event: Event) -> None:
        self._project, self._request, self._event = project, request, event
        self._rows = parse_matrix(request.test_matrix)
        self._dropped: list[Dropped] = []
        self._warnings: list[str] = []
        self._tag = request.tag or event.tag
        self._flow_tag = _FLOW_TAG.fullmatch(self._tag)
        self._pull = self._pull_request()
        own = [label.name for label in self._pull.labels] if self._pull else []
        self._labels = with_implied(own, project.config.ci.implied_labels)
        self._is_gpu_job = "cuda" in request.job_name or "rocm" in request.job_name

    def _pull_request(self) -> PullRequest | None:
        request, known = self._request, self._event.pull_request
        number = request.pr_number.strip().removeprefix("#") or (self._flow_tag and self._flow_tag[3]) or ""
        if number and not number.isdecimal():
            raise InputError(f"{number!r} is not the number of a pull request")
        is_unknown = number and not request.labels and not (known and known.number == int(number))
        if is_unknown and not (known := fetch_pull_request(int(number))):
            self._warnings.append(f"the labels of #{number} are not known: pass --label, or set GITHUB_TOKEN")
        if not (known or number or request.labels or request.body or request.event_name == "pull_request"):
            return None
        known = known or PullRequest()
        return PullRequest(known.number, request.body or known.body, (*known.labels, *map(Label, request.labels)))

    def apply(self) -> Filtered:
        request, ci, body = self._request, self._project.config.ci, (self._pull and self._pull.body) or ""
        selected = {CONFIG + name.strip().lower() for name in request.selected_test_configs.split(",") if name.strip()}
        own = {CONFIG + _config_of(row) for row in self._rows} | {
            flow for row in self._rows for flow in self._flows_of(row)
        }
        gated = any(map(self._flows_of, self._rows))
        refuse_mistyped(
            self._project,
            self._labels | selected | (set(self._flow_tag.groups()[:1]) if self._flow_tag and gated else set()),
            own | {*SWITCHES, _LEAK_LABEL, f"{FLOW}all"},
        )
        flows = {label for label in self._labels if label.startswith(FLOW)}
        flows |= with_implied([self._flow_tag[1]], ci.implied_labels) if self._flow_tag else set()
        if (self._pull or self._flow_tag) and f"{FLOW}all" not in flows:
            self._drop(
                lambda row: (
                    (needed := self._flows_of(row)) and not needed & flows and f"it needs the label {min(needed)}"
                )
            )
        if named := {label for label in self._labels if label.startswith(CONFIG)}:
            self._drop(
                lambda row: (
                    CONFIG + _config_of(row) not in named and f"the labels ask only for {', '.join(sorted(named))}"
                )
            )
        if selected:
            self._drop(
                lambda row: CONFIG + _config_of(row) not in selected and "--selected-test-configs does not name it"
            )
        if ((request.event_name or self._event.name), (request.schedule or self._event.schedule)) == (
            "schedule",
            ci.periodic,
        ):
            modes = [*[_LEAK_MODE] * self._is_gpu_job, _RERUN_MODE]
            self._rows = [row | {mode: mode} for row in self._rows for mode in modes]
        branch = self._branch()
        if branch != "nightly":
            self._apply_records()
        if _LEAK_LABEL in self._labels and self._is_gpu_job:
            self._rows = [row | {_LEAK_MODE: _LEAK_MODE} for row in self._rows]
        switches = {name: name in self._labels or f"[{name}]" in body.lower() for name in SWITCHES}
        is_on_trunk = re.fullmatch(r"trunk/[0-9a-f]{40}", self._tag) or (self._flow_tag and self._flow_tag[2])
        switches["keep-going"] |= branch == "main" or bool(is_on_trunk)
        is_unstable = "unstable" in request.job_name or (bool(self._rows) and all("unstable" in r for r in self._rows))
        names = sorted(flow.removeprefix(FLOW) for flow in flows if flow.startswith(FLOW))
        return Filtered(self._rows, self._dropped, is_unstable, switches, self._reenabled(body), names, self._warnings)

    def _branch(self) -> str:
        if self._request.branch is not None:
            return self._request.branch
        return os.environ.get("GITHUB_REF_NAME", "main")

    def _flows_of(self, row: Row) -> set[str]:
        named = row.get("ciflow") or self._request.ciflow or []
        return {FLOW + str(name).lower().removeprefix(FLOW) for name in (named if isinstance(named, list) else [named])}

    def _drop(self, reason_for: Callable[[Row], object]) -> None:
        reasons = [(row, reason_for(row)) for row in self._rows]
        self._rows = [row for row, reason in reasons if not reason]
        self._dropped += [Dropped(row, str(reason)) for row, reason in reasons if reason]

    def _records(self, given: str, configured: str) -> list[JobRecord]:
        base, job = Path() if given else self._project.config_file.parent, self._request.job_name
        workflow = self._request.workflow or os.environ.get("GITHUB_WORKFLOW", "")
        records = list(records_for(given or configured, base, workflow, job))
        if (given or configured) and not (workflow and job):
            self._warnings.append("without --workflow and --job-name, no job is disabled or unstable")
            return []
        self._warnings += [f"{r.url} names {r.job!r}, which is not a job" for r in records if not r.is_understood]
        return records

    def _apply_records(self) -> None:
        ci = self._project.config.ci
        disabled = covering(self._records(self._request.disabled_jobs, ci.disabled_jobs))
        unstable = covering(self._records(self._request.unstable_jobs, ci.unstable_jobs))
        self._drop(lambda row: (record := disabled(_config_of(row))) and f"{record.author} disabled it in {record.url}")
        self._rows = [row | {"unstable": "unstable"} if unstable(_config_of(row)) else row for row in self._rows]

    def _reenabled(self, body: str) -> list[str]:
        main = f"origin/{os.environ.get('GIT_DEFAULT_BRANCH', 'main')}"
        try:
            subjects = git(self._project.root, "log", "--reverse", "--format=%s", f"{main}..HEAD", "--")
        except (process.CommandError, InputError):
            subjects = ""
            self._warnings += [f"{main} is not here, so commits were not searched for issues"] * bool(self._pull)
        repository = re.escape(os.environ.get("GITHUB_REPOSITORY", "")) or r"[\w.-]+/[\w.-]+"
        closing = rf"\b(?:close[ds]?|resolve[ds]?|fix(?:e[ds])?):? (?:#|https://github\.com/{repository}/issues/)(\d+)"
        return list(dict.fromkeys(re.findall(closing, f"{body}\n{subjects}", re.IGNORECASE)))
