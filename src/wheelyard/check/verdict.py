"""Runs the rules on one subject."""

from fnmatch import fnmatchcase

import msgspec

from wheelyard.check import rules
from wheelyard.check.findings import RULES, Finding, Scope
from wheelyard.check.rules.torch import torch_abi
from wheelyard.check.subject import Subject
from wheelyard.config.model import CheckSettings
from wheelyard.errors import InputError, suggest
from wheelyard.files import parse_size

__all__ = ["Verdict", "judge", "rules", "validate_settings"]


class Verdict(msgspec.Struct, frozen=True):
    file: str
    findings: list[Finding]
    """Errors first."""
    waived: list[Finding] = []
    not_verified: list[str] = []
    gpus: dict[str, str] = {}
    """For each requested GPU: `native`, `PTX` or `not covered`."""
    torch_abi: str | None = None

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


def judge(subject: Subject, file: str, *scopes: Scope) -> Verdict:
    chosen = (rule for rule in RULES.values() if rule.scope in scopes)
    found = sorted(
        (rule.finding(problem) for rule in chosen for problem in rule.find(subject)), key=lambda f: f.severity
    )
    kept, waived = split_waived(found, subject.settings.waive)
    return Verdict(file, kept, waived, list(subject.not_verified), subject.gpu_coverage, torch_abi(subject))


def split_waived(findings: list[Finding], waivers: tuple[str, ...]) -> tuple[list[Finding], list[Finding]]:
    parsed = [_parse_waiver(waiver) for waiver in waivers]
    kept: list[Finding] = []
    waived: list[Finding] = []
    for finding in findings:
        is_waived = any(rule == finding.rule and fnmatchcase(finding.member or "", glob) for rule, glob in parsed)
        (waived if is_waived else kept).append(finding)
    return kept, waived


def _parse_waiver(waiver: str) -> tuple[str, str]:
    rule, _, glob = waiver.partition(":")
    return rule.strip().lower().replace("_", "-"), glob.strip() or "*"


def validate_settings(settings: CheckSettings, where: str) -> None:
    for rule, _ in map(_parse_waiver, settings.waive):
        if rule not in RULES:
            raise InputError(f"{where}: there is no rule {rule!r} to waive", suggest(rule, RULES))
    if settings.max_size:
        parse_size(settings.max_size)
