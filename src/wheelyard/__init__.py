"""Build, repair, check and publish the wheel matrix of GPU-accelerated Python packages.

Each name is imported on first use, so that a command pays only for what it needs.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wheelyard.archive.cut import Archived as Archived
    from wheelyard.archive.cut import ArchiveOptions as ArchiveOptions
    from wheelyard.archive.cut import archive_wheels as archive_wheels
    from wheelyard.build.cache import CacheReport as CacheReport
    from wheelyard.build.cache import cache_info as cache_info
    from wheelyard.build.cache import cache_prune as cache_prune
    from wheelyard.build.pipeline import Built as Built
    from wheelyard.build.retest import smoke_wheels as smoke_wheels
    from wheelyard.build.schedule import BuildFailed as BuildFailed
    from wheelyard.build.schedule import BuildOptions as BuildOptions
    from wheelyard.build.schedule import build_wheels as build_wheels
    from wheelyard.build.sdist import build_sdist as build_sdist
    from wheelyard.catalog.libraries import Provider as Provider
    from wheelyard.check.findings import Finding as Finding
    from wheelyard.check.verdict import Verdict as Verdict
    from wheelyard.check.wheels import check_wheels as check_wheels
    from wheelyard.ci.companion import build_pin as build_pin
    from wheelyard.ci.filter import Filtered as Filtered
    from wheelyard.ci.filter import FilterRequest as FilterRequest
    from wheelyard.ci.filter import filter_matrix as filter_matrix
    from wheelyard.ci.github import Event as Event
    from wheelyard.ci.pins import Pin as Pin
    from wheelyard.ci.pins import list_pins as list_pins
    from wheelyard.ci.pins import update_pins as update_pins
    from wheelyard.ci.pins import verify_pins as verify_pins
    from wheelyard.ci.plan import Plan as Plan
    from wheelyard.ci.plan import plan_run as plan_run
    from wheelyard.ci.shard import Shard as Shard
    from wheelyard.ci.shard import ShardOptions as ShardOptions
    from wheelyard.ci.shard import shard_pytest as shard_pytest
    from wheelyard.ci.shard import shard_tests as shard_tests
    from wheelyard.config.model import CheckSettings as CheckSettings
    from wheelyard.config.model import RpmSettings as RpmSettings
    from wheelyard.doctor.diagnose import Diagnosis as Diagnosis
    from wheelyard.doctor.diagnose import diagnose as diagnose
    from wheelyard.edit.apply import Edited as Edited
    from wheelyard.edit.apply import edit_wheels as edit_wheels
    from wheelyard.edit.edits import Edits as Edits
    from wheelyard.elsewhere.dispatch import build_elsewhere as build_elsewhere
    from wheelyard.elsewhere.images import ImageState as ImageState
    from wheelyard.elsewhere.images import build_images as build_images
    from wheelyard.errors import FaultError as FaultError
    from wheelyard.errors import InputError as InputError
    from wheelyard.errors import WheelyardError as WheelyardError
    from wheelyard.generate.devcontainer import generate_devcontainer as generate_devcontainer
    from wheelyard.generate.images import generate_images as generate_images
    from wheelyard.generate.output import Generated as Generated
    from wheelyard.generate.workflows import generate_workflows as generate_workflows
    from wheelyard.index.add import index_add as index_add
    from wheelyard.index.manage import index_promote as index_promote
    from wheelyard.index.manage import index_yank as index_yank
    from wheelyard.index.prune import index_prune as index_prune
    from wheelyard.index.publish import Published as Published
    from wheelyard.index.pypi import prepare_for_pypi as prepare_for_pypi
    from wheelyard.index.pypi import upload_to_pypi as upload_to_pypi
    from wheelyard.index.rebuild import index_rebuild as index_rebuild
    from wheelyard.index.serve import index_server as index_server
    from wheelyard.index.verify import index_verify as index_verify
    from wheelyard.init.write import Initialised as Initialised
    from wheelyard.init.write import init_config as init_config
    from wheelyard.inspect.diff import WheelDiff as WheelDiff
    from wheelyard.inspect.diff import diff_wheels as diff_wheels
    from wheelyard.inspect.report import WheelReport as WheelReport
    from wheelyard.inspect.report import inspect_wheel as inspect_wheel
    from wheelyard.matrix.expand import Matrix as Matrix
    from wheelyard.matrix.expand import list_variants as list_variants
    from wheelyard.matrix.variant import Variant as Variant
    from wheelyard.perf.compare import Comparison as Comparison
    from wheelyard.perf.compare import compare_timings as compare_timings
    from wheelyard.perf.compare import perf_compare as perf_compare
    from wheelyard.perf.history import perf_history as perf_history
    from wheelyard.perf.measure import perf_run as perf_run
    from wheelyard.perf.timings import Timings as Timings
    from wheelyard.perf.timings import Workload as Workload
    from wheelyard.progress import Progress as Progress
    from wheelyard.release.cut import Cut as Cut
    from wheelyard.release.cut import cut_release as cut_release
    from wheelyard.repair.apply import Repaired as Repaired
    from wheelyard.repair.apply import repair_wheel as repair_wheel
    from wheelyard.repair.options import RepairOptions as RepairOptions
    from wheelyard.rpm.binary import build_rpm as build_rpm
    from wheelyard.rpm.generate import generate_rpm as generate_rpm

_EXPORTS = {
    "archive.cut": ("ArchiveOptions", "Archived", "archive_wheels"),
    "build.cache": ("CacheReport", "cache_info", "cache_prune"),
    "build.pipeline": ("Built",),
    "build.retest": ("smoke_wheels",),
    "build.schedule": ("BuildFailed", "BuildOptions", "build_wheels"),
    "build.sdist": ("build_sdist",),
    "catalog.libraries": ("Provider",),
    "check.findings": ("Finding",),
    "check.verdict": ("Verdict",),
    "check.wheels": ("check_wheels",),
    "ci.companion": ("build_pin",),
    "ci.filter": ("FilterRequest", "Filtered", "filter_matrix"),
    "ci.github": ("Event",),
    "ci.pins": ("Pin", "list_pins", "update_pins", "verify_pins"),
    "ci.plan": ("Plan", "plan_run"),
    "ci.shard": ("Shard", "ShardOptions", "shard_pytest", "shard_tests"),
    "config.model": ("CheckSettings", "RpmSettings"),
    "doctor.diagnose": ("Diagnosis", "diagnose"),
    "edit.apply": ("Edited", "edit_wheels"),
    "edit.edits": ("Edits",),
    "elsewhere.dispatch": ("build_elsewhere",),
    "elsewhere.images": ("ImageState", "build_images"),
    "errors": ("FaultError", "InputError", "WheelyardError"),
    "generate.devcontainer": ("generate_devcontainer",),
    "generate.images": ("generate_images",),
    "generate.output": ("Generated",),
    "generate.workflows": ("generate_workflows",),
    "index.add": ("index_add",),
    "index.manage": ("index_promote", "index_yank"),
    "index.prune": ("index_prune",),
    "index.publish": ("Published",),
    "index.rebuild": ("index_rebuild",),
    "index.pypi": ("prepare_for_pypi", "upload_to_pypi"),
    "index.serve": ("index_server",),
    "index.verify": ("index_verify",),
    "init.write": ("Initialised", "init_config"),
    "inspect.diff": ("WheelDiff", "diff_wheels"),
    "inspect.report": ("WheelReport", "inspect_wheel"),
    "matrix.expand": ("Matrix", "list_variants"),
    "matrix.variant": ("Variant",),
    "perf.compare": ("Comparison", "compare_timings", "perf_compare"),
    "perf.history": ("perf_history",),
    "perf.measure": ("perf_run",),
    "perf.timings": ("Timings", "Workload"),
    "progress": ("Progress",),
    "release.cut": ("Cut", "cut_release"),
    "repair.apply": ("Repaired", "repair_wheel"),
    "repair.options": ("RepairOptions",),
    "rpm.binary": ("build_rpm",),
    "rpm.generate": ("generate_rpm",),
}
__all__ = [name for names in _EXPORTS.values() for name in names]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
