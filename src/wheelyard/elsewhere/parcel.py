"""A folder with all that another machine needs for a build: this wheelyard, the sources and the command."""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path, PurePosixPath

import msgspec

import wheelyard
from wheelyard.build.pipeline import Built
from wheelyard.build.schedule import TIME_LIMIT, BuildFailed, BuildOptions
from wheelyard.build.source.copy import copy_tree
from wheelyard.build.source.layout import Layout
from wheelyard.build.source.neighbours import Neighbours
from wheelyard.build.source.patches import find_patches
from wheelyard.config.project import Project
from wheelyard.config.sources import Listing, Sources
from wheelyard.errors import FaultError, InputError, WheelyardError
from wheelyard.files import cache_dir, copy_whole
from wheelyard.progress import Progress

_CREDENTIALS = re.compile(
    r"\.env(rc|\..+)?|\.(pypirc|netrc|npmrc|git-credentials)|id_(rsa|ecdsa|ed25519)"
    r"|\.?(secrets?|credentials)(\.(json|toml|ya?ml|ini|txt|env))?"
)
_MAIN = "from wheelyard.cli.main import run\n\nrun()\n"


class _Result(msgspec.Struct):
    wheels: list[Built]
    failed: dict[str, str]
    unfinished: list[str]


class Parcel:
    def __init__(
        self, folder: Path, project: Project, wheel_dir: Path, options: BuildOptions, *, is_leaving: bool = False
    ) -> None:
        """`is_leaving` says that it goes to another machine, and not to a container on this one."""
        self.folder, self.project, self._wheel_dir, self._options = folder, project, wheel_dir, options
        self._log_dir = Path(options.log_dir or cache_dir("logs")).absolute()
        shutil.copytree(
            Path(wheelyard.__file__).parent, folder / "tool/wheelyard", ignore=shutil.ignore_patterns("__pycache__")
        )
        (folder / "tool/__main__.py").write_text(_MAIN)
        shutil.copyfile(Path(__file__).with_name("start.sh"), folder / "start.sh")
        self._requirements = "\n".join(line for line in metadata.requires("wheelyard") or () if "extra ==" not in line)
        (folder / "requirements.txt").write_text(self._requirements)
        (folder / "out").mkdir()
        sources = Sources(project, (wheel_dir, self._log_dir))
        layout = Layout.with_whole_paths(sources.root, folder / "tree")
        self.withheld = _withhold_credentials(sources.listing) if is_leaving else []
        """The ignored files that are not sent."""
        copy_tree(sources.listing, Neighbours(sources).foreseen, layout, standalone=True)
        for settings in (project.config, *project.config.overrides):
            for patch in find_patches(project, settings.patches):
                self.include(patch)
        for name in project.config.catalog:
            self.include(project.config_file.parent / name)

    def _place(self, path: Path) -> PurePosixPath:
        """Files keep their whole paths, so that one's relative path to another holds."""
        return PurePosixPath("tree", *Path(os.path.abspath(path)).parts[1:])  # noqa: PTH100

    def include(self, path: Path) -> str:
        place = self._place(path)
        if path.is_dir():
            shutil.copytree(path, self.folder / place, dirs_exist_ok=True)
        elif path.exists():
            copy_whole(path, self.folder / place)
        return str(place)

    def address(self, variables: Mapping[str, str], more: Sequence[str] = ()) -> None:
        """Write the command. Its settings are in a file, because any process can read a command line."""
        options, project = self._options, self.project
        earlier = [place if "://" in place else self.include(Path(place)) for place in options.reuse_from]
        valued = {
            "config": self.include(project.config_file.resolve()) if project.config_file.is_file() else None,
            "channel": options.channel,
            "build-tag": options.build_tag,
            "date": options.date,
            "jobs": options.jobs,
            "shard": options.shard,
            "time-limit": None if options.time_limit is None else f"{options.time_limit:.3f}s",
            "only": ",".join(options.only),
        }
        switches = {
            "pull-request": options.pull_request,
            "keep-going": options.keep_going,
            "reuse": options.reuse is True,
            "no-reuse": options.reuse is False,
        }
        arguments = [
            *("build", str(self._place(project.root)), "--json", "--wheel-dir=out/wheels", "--log-dir=out/logs", *more),
            *(f"--{flag}={value}" for flag, value in valued.items() if value),
            *(f"--{flag}" for flag, is_on in switches.items() if is_on),
            *(f"--reuse-from={place}" for place in earlier),
        ]
        passed = {name: value for name in ("SOURCE_DATE_EPOCH", "CCACHE_MAXSIZE") if (value := os.environ.get(name))}
        lines = [f"export {name}={shlex.quote(value)}" for name, value in (passed | dict(variables)).items()]
        if catalog := os.environ.get("WHEELYARD_CATALOG"):
            lines.append(f'export WHEELYARD_CATALOG="$PWD"/{shlex.quote(self.include(Path(catalog)))}')
        lines += [
            f"key={hashlib.sha256(self._requirements.encode()).hexdigest()[:12]}",
            f"set -- {shlex.join(arguments)}",
        ]
        (self.folder / "settings").write_bytes(os.fsencode("\n".join(lines) + "\n"))

    def unpack(self, where: str, far_folder: str, status: int, output: str) -> list[Built]:
        """Bring the wheels and logs home, and raise what the other wheelyard raised."""
        out = self.folder / "out"
        for source, destination in ((out / "wheels", self._wheel_dir), (out / "logs", self._log_dir)):
            for file in sorted(source.glob("*")):
                if file.is_file() and not file.is_symlink():
                    copy_whole(file, destination / file.name)
        kind = FaultError if status == 1 else InputError

        def error(text: str) -> WheelyardError:
            text = text.replace(f"{far_folder}/out/logs", str(self._log_dir))
            return kind(
                f"{where}: " + text.replace(f"{far_folder}/tree/", "/").replace(" tree/", " /").removeprefix("tree")
            )

        try:
            text = (out / "result.json").read_bytes()
            result = msgspec.json.decode(text, type=_Result, dec_hook=lambda _, name: self._wheel_dir / Path(name).name)
        except (FileNotFoundError, msgspec.DecodeError):
            _, found, said = f"\n{output}".rpartition("\nerror: ")
            raise error(said.strip() if found else "\n".join(output.strip().splitlines()[-10:])) from None
        built = [
            msgspec.structs.replace(one, check=msgspec.structs.replace(one.check, file=str(one.wheel)))
            for one in result.wheels
        ]
        if result.failed:
            failures = {n: FaultError(text) if n == TIME_LIMIT else error(text) for n, text in result.failed.items()}
            raise BuildFailed(failures, built, result.unfinished)
        return built


def _withhold_credentials(listing: Listing) -> list[str]:
    withheld = {name for name in listing.ignored if _CREDENTIALS.fullmatch(name.rpartition("/")[2])}
    listing.files = [name for name in listing.files if name not in withheld]
    listing.links = [name for name in listing.links if name not in withheld]
    return sorted(withheld)


class Relay:
    """Shows the other wheelyard's progress, up to its errors, which this one reports."""

    def __init__(self, progress: Progress, where: str) -> None:
        self._progress, self._where, self._has_failed = progress, where, False

    def __call__(self, line: str) -> None:
        self._has_failed |= line.startswith("error: ")
        is_detail = self._has_failed or line.startswith("$ ")
        (self._progress.output if is_detail else self._progress.note)(self._where, line)
