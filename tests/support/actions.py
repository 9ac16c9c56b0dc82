"""Runs a workflow's jobs on this machine: its `run:` steps as they are, and stand-ins for the actions that it uses."""

import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import uv
import yaml


class Workflow:
    def __init__(self, repository: Path, name: str, home: Path, event: str, **github):
        self.document = yaml.safe_load((repository / ".github/workflows" / name).read_text())
        self.repository, self.home = repository, home
        self.github = {"event_name": event, "ref": "refs/heads/main", "run_number": 1, "run_attempt": 1} | github
        self.github["run_id"] = 9000 + self.github["run_number"]
        self.artifacts = home / f"artifacts-{self.github['run_id']}"
        self.results, self.outputs, self.log = {}, {}, {}
        self.before_job = lambda name: None

    def run(self):
        for name, job in self.document["jobs"].items():
            needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            states = [self.results[other] for other in needs]
            context = {
                "github": self.github,
                "inputs": self.github.get("inputs", {}),
                "needs": {n: {"result": self.results[n], "outputs": self.outputs[n]} for n in needs},
            }
            self.outputs[name], self.log[name], self.results[name] = {}, "", "skipped"
            if not allows(job.get("if"), context, set(states) <= {"success"}, "failure" in self.results.values()):
                continue
            self.before_job(name)
            rows = expand(job.get("strategy", {}).get("matrix", {}).get("include", [{}]), context)
            assert 0 < len(rows) <= 256
            passed = [self._run_job(name, job, context | {"matrix": row}) for row in rows]
            self.results[name] = "success" if all(passed) else "failure"
        return self

    def _run_job(self, name, job, context):
        folder = self.home / "runner"
        shutil.rmtree(folder, ignore_errors=True)
        work, temp = folder / "work", folder / "temp"
        for path in (work, temp):
            path.mkdir(parents=True)
        (folder / "event.json").write_text(json.dumps(self.github.get("event", {})))
        context |= {"runner": {"temp": str(temp)}, "steps": {}}
        context["env"] = expand(self.document.get("env", {}) | job.get("env", {}), context)
        variables = os.environ | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
            "GITHUB_OUTPUT": str(folder / "output"),
            "RUNNER_TEMP": str(temp),
            "RUNNER_ENVIRONMENT": "self-hosted",
            **{f"GITHUB_{key.upper()}": value for key, value in self.github.items() if not isinstance(value, dict)},
        }
        passed = True
        for step in job["steps"]:
            if not allows(step.get("if"), context, passed, not passed):
                continue
            if "uses" in step:
                action = getattr(self, re.sub(r"\W", "_", step["uses"].partition("@")[0].partition("/")[2]))
                action(expand(step.get("with", {}), context), work, variables)
                continue
            assert "${{" not in step["run"]
            (folder / "output").write_text("")
            env = variables | context["env"] | expand(step.get("env", {}), context)
            done = subprocess.run(
                ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
                cwd=work,
                env={key: str(value) for key, value in env.items()},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            self.log[name] += f"$ {step['run']}\n{done.stdout}"
            passed &= done.returncode == 0
            lines = (folder / "output").read_text().splitlines()
            context["steps"][step.get("id")] = {"outputs": dict(line.split("=", 1) for line in lines)}
        self.outputs[name] = expand(job.get("outputs", {}), context)
        return passed

    def checkout(self, inputs, work, variables):
        subprocess.run(["git", "clone", "--quiet", self.repository, work], check=True)

    def setup_uv(self, inputs, work, variables):
        tools = self.home / "bin"
        if not tools.exists():
            tools.mkdir()
            (tools / "uv").symlink_to(uv.find_uv_bin())
        variables |= {"UV_TOOL_DIR": self.home / "tools", "UV_TOOL_BIN_DIR": tools, "UV_PYTHON": sys.executable}
        variables |= {"UV_CACHE_DIR": Path(os.environ["WHEELYARD_CACHE_DIR"], "uv")}
        variables["PATH"] = f"{tools}{os.pathsep}{variables['PATH']}"

    def cache_save(self, inputs, work, variables):
        assert len(inputs["key"]) <= 512 and "," not in inputs["key"]
        if Path(inputs["path"]).exists():
            shutil.copytree(inputs["path"], self.home / "caches" / inputs["key"], copy_function=shutil.copy)
            os.utime(self.home / "caches" / inputs["key"])

    def cache_restore(self, inputs, work, variables):
        if found := sorted(self.home.glob(f"caches/{inputs['restore-keys']}*"), key=os.path.getmtime):
            shutil.copytree(found[-1], inputs["path"])

    def upload_artifact(self, inputs, work, variables):
        assert not re.search(r'[":<>|*?\\/]', inputs["name"])
        if (work / inputs["path"]).exists():
            shutil.copytree(work / inputs["path"], self.artifacts / inputs["name"])

    def download_artifact(self, inputs, work, variables):
        for artifact in self.artifacts.glob("*"):
            if fnmatch.fnmatchcase(artifact.name, inputs["pattern"]):
                shutil.copytree(artifact, work / inputs["path"], dirs_exist_ok=True)


def allows(condition, context, succeeded, failed):
    """Without a status function, a condition also needs everything before it to have succeeded."""
    condition = (condition or "true").removeprefix("${{").removesuffix("}}")
    has_status = re.search(r"(always|failure|cancelled)\(\)", condition)
    return (succeeded or has_status) and evaluate(condition, context, failure=lambda: failed)


def expand(value, context):
    if isinstance(value, dict):
        return {key: expand(item, context) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\$\{\{([^}]*)\}\}", value):
        return evaluate(whole[1], context)
    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(evaluate(match[1], context)), value)


def evaluate(expression, context, **functions):
    def look_up(value, key, *rest):
        if key == "*":
            return [look_up(item, *rest) for item in value.values()]
        return look_up(value.get(key, {}), *rest) if rest else value.get(key, "")

    code = re.sub(r"\b[a-z]+(\.[\w*-]+)+", lambda match: f"get({match[0]!r})", expression)
    code = re.sub(r"!(?!=)", " not ", code).replace("&&", " and ").replace("||", " or ")
    names = {"get": lambda path: look_up(context, *path.split(".")), "true": True, "fromJSON": json.loads}
    names |= {"always": lambda: True, "cancelled": lambda: False, "contains": lambda items, item: item in items}
    return eval(code.strip(), names | functions)
