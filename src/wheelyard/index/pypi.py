"""Hands one accelerator's wheels to PyPI, without their label."""

import os
from pathlib import Path

from wheelyard import process
from wheelyard.catalog.accelerator import Accelerator
from wheelyard.catalog.releases import series_of
from wheelyard.check.wheels import check_wheels
from wheelyard.config.model import CheckSettings
from wheelyard.edit.apply import edit_wheels
from wheelyard.edit.edits import Edits
from wheelyard.errors import FaultError, InputError, listing
from wheelyard.files import copy_whole, scratch_dir
from wheelyard.index.manage import candidates, download, open_wheel
from wheelyard.index.records import existing_index
from wheelyard.provision.uv import uv_command
from wheelyard.wheel.name import normalize


def prepare_for_pypi(
    destination: Path | str,
    project: str,
    version: str,
    wheel_dir: Path | str = "wheelhouse",
    *,
    source: str = "release",
    accelerator: str | None = None,
    torch: str | None = None,
    max_size: str = "",
) -> list[Path]:
    """Write the copies, but only if the whole set meets PyPI's rules."""
    store, _ = existing_index(destination)
    project, entries = normalize(project), candidates(store, source, project, version)
    for flag, wanted, value_of in (
        ("accelerator", accelerator and str(Accelerator.parse(accelerator)), lambda entry: entry.accelerator),
        ("torch", torch and series_of(torch), lambda entry: series_of(entry.torch)),
    ):
        present = sorted({value_of(entry) for entry in entries} - {""})
        if (wanted and wanted not in present) or (not wanted and len(present) > 1):
            raise InputError(
                f"PyPI takes one {flag}, and {project} {version} has {listing(present) or 'none'}",
                f"Choose with --{flag}.",
            )
        entries = [entry for entry in entries if not wanted or value_of(entry) in ("", wanted)]
    with scratch_dir() as folder:
        originals = [download(open_wheel(store, source, project, e), folder / "in" / e.file, e.sha256) for e in entries]
        edited = edit_wheels(originals, Edits(local=""), folder / "out")
        verdicts = check_wheels([folder / "out"], for_pypi=True, settings=CheckSettings(max_size=max_size))
        faults = [f"{Path(v.file).name}: {error.brief}" for v in verdicts for error in v.errors]
        if faults := faults + [f"{e.output.name}: {warning}" for e in edited for warning in e.warnings]:
            raise FaultError(
                "nothing goes to PyPI:" + "".join(f"\n  {fault}" for fault in faults[:20]),
                "Mend these, and promote again.",
            )
        return [copy_whole(result.output, Path(wheel_dir, result.output.name)) for result in edited]


def upload_to_pypi(wheels: list[Path]) -> None:
    """Through `uv publish`, which reads UV_PUBLISH_TOKEN and UV_PUBLISH_URL, or uses trusted publishing."""
    process.run(uv_command("publish", "--no-progress", *wheels), env=os.environ)
