"""Checks a finished wheel against the torch that it was built with."""

from pathlib import Path

from wheelyard.build.environment import Environment
from wheelyard.build.job import Job
from wheelyard.check.subject import Target
from wheelyard.check.surroundings import Surroundings
from wheelyard.check.verdict import Verdict, judge
from wheelyard.check.wheels import wheel_subject
from wheelyard.config.model import CheckSettings
from wheelyard.linkage.scan import Contents
from wheelyard.wheel.archive import Wheel


def verify(job: Job, wheel: Wheel, contents: Contents, environment: Environment) -> Verdict:
    accelerator, project_copy = job.variant.accelerator, job.project_copy
    holders = list(contents.fatbins)
    if accelerator and accelerator.kind == "cpu" and holders:
        raise job.failure(
            f"{holders[0]} holds GPU code, though this is a CPU variant",
            "The project calls nvcc by a fixed path. Switch that off with `env` or a patch.",
        )
    if (
        accelerator
        and accelerator.kind in ("cuda", "rocm")
        and not (contents.binaries or contents.others)
        and not job.settings.check.links_gpu_only
    ):
        raise job.failure("the wheel holds no GPU code, and no native code at all", _why_no_gpu_code(project_copy))
    with Surroundings() as surroundings:
        surroundings.sites = list(dict.fromkeys([environment.site, environment.torch_site]))
        subject = wheel_subject(wheel, contents, surroundings, Target(), CheckSettings())
        verdict = judge(subject, wheel.path.name, "wheel", "both")
    if errors := verdict.errors:
        lines = (f"{error.rule}: {error.member or ''} {error.message}".replace(":  ", ": ") for error in errors[:10])
        fixes = (_why_no_gpu_code(project_copy) if error.rule == "no-gpu-code" else error.fix for error in errors[:10])
        details = "".join("\n  " + line.replace("\n", "\n    ") for line in lines)
        raise job.failure(f"the wheel fails its check:{details}", "\n".join(dict.fromkeys(fixes)))
    return verdict


def _why_no_gpu_code(project_copy: Path) -> str:
    if not any(project_copy.rglob("*.cu")) and not any(project_copy.rglob("*.hip")):
        return "The project has no .cu file. If it only calls GPU libraries, set `check.links-gpu-only = true`."
    script = project_copy / "setup.py"
    lines = script.read_text(errors="replace").splitlines() if script.is_file() else []
    for number, line in enumerate(lines, 1):
        if "cuda.is_available()" in line and "FORCE_CUDA" not in line:
            return (
                f"The likely cause is line {number} of setup.py: torch.cuda.is_available() is false on a builder "
                'with no GPU. Add a patch that also accepts os.getenv("FORCE_CUDA") == "1", which wheelyard sets.'
            )
    return (
        "The likely cause is that the project looks for a GPU, or needs a switch of its own, before it compiles "
        "its .cu files. wheelyard sets FORCE_CUDA=1 and USE_CUDA=1; set others with `env` or `config-settings`."
    )
