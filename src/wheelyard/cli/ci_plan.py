"""`wheelyard ci plan`"""

import argparse
from pathlib import Path

from msgspec.structs import replace

from wheelyard.ci.github import Event
from wheelyard.ci.plan import plan_run, require_wheels
from wheelyard.cli import flags, terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Under GitHub Actions the event comes from the runner, and the plan goes to GITHUB_OUTPUT."
    flags.add_project(parser)
    add = parser.add_argument
    add("--event-name", choices=("pull_request", "push", "schedule", "workflow_dispatch"), help="what started the run")
    add("--tag", help="the tag that was pushed")
    flags.add_labels(parser)
    add("--resume", type=Path, metavar="DIR", help="plan only what the lists of `build --unfinished` in it name")
    add("--expect", type=Path, metavar="DIR", help="fail unless it holds a wheel of every planned variant")
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    event = Event.current()
    event = replace(event, name=options.event_name or event.name, tag=options.tag or event.tag)
    plan = plan_run(options.project, config=options.config, event=event, labels=options.labels, resume=options.resume)
    if options.expect:
        require_wheels(plan, options.expect)
    terminal.github_outputs(
        {"channel": plan.channel, "date": str(plan.date), "publish": plan.publish, "build": plan.build, "gpu": plan.gpu}
    )
    if options.json:
        terminal.print_json(plan)
        return 0
    header = ("job", "name", "runner", "Pythons")
    rows = [
        (kind, job.name, " ".join(job.runner), " ".join({name.partition("-")[0]: 0 for name in job.only.split(",")}))
        for kind, jobs in (("build", plan.build), ("gpu", plan.gpu))
        for job in jobs
    ]
    terminal.print_table(header, rows)
    terminal.github_summary("Plan", header, rows)
    terminal.say(f"channel {plan.channel}, {'' if plan.publish else 'not '}published")
    return 0
