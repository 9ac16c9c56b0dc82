"""Every config key, with its type, default and meaning."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from wheelyard.catalog.libraries import Provider

Strings = tuple[str, ...]


class Table(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True):
    pass


class RepairSettings(Table, frozen=True, kw_only=True):
    exclude: Annotated[
        Strings, Meta(description="Libraries that users have already, as globs. They are not vendored.")
    ] = ()
    include: Annotated[Strings, Meta(description="Libraries that are only opened with dlopen, by name or path.")] = ()
    library_path: Annotated[
        Strings, Meta(description="More folders to search for libraries, relative to the project.")
    ] = ()
    bundle_cuda: Annotated[
        bool, Meta(description="Copy NVIDIA's libraries in, and do not depend on their packages.")
    ] = False
    providers: Annotated[
        dict[str, Provider], Meta(description="Packages that supply libraries, by name, beside those in the catalog.")
    ] = {}


class CheckSettings(Table, frozen=True, kw_only=True):
    waive: Annotated[Strings, Meta(description="Findings to accept, as `rule` or `rule:member-glob`.")] = ()
    arch_specific: Annotated[
        Strings, Meta(description="Kernels or source files that serve only some GPUs on purpose, as globs.")
    ] = ()
    max_size: Annotated[str, Meta(description="The largest that a wheel may be, like `850MB` or `2GiB`.")] = ""
    required_members: Annotated[Strings, Meta(description="Globs that must each match a member.")] = ()
    forbidden_members: Annotated[Strings, Meta(description="Globs that no member may match.")] = ()
    required_symbols: Annotated[
        dict[str, Strings], Meta(description="For a member glob, globs of symbols that those binaries must export.")
    ] = {}
    forbidden_symbols: Annotated[
        dict[str, Strings],
        Meta(description="For a member glob, globs of symbols that they may neither export nor use."),
    ] = {}
    links_gpu_only: Annotated[
        bool, Meta(description="The package calls GPU libraries and has no kernels of its own.")
    ] = False

    def extended(self, more: "CheckSettings") -> "CheckSettings":
        """Lists and tables add up; any other value that `more` sets wins."""
        values = msgspec.structs.asdict(self)
        for key, value in msgspec.structs.asdict(more).items():
            old = values[key]
            values[key] = (
                old + value if isinstance(old, tuple) else old | value if isinstance(old, dict) else value or old
            )
        return CheckSettings(**values)


class Settings(Table, frozen=True, kw_only=True):
    """The keys that an override may change for some variants."""

    gpu_archs: Annotated[
        Strings, Meta(description="GPU architectures, like `8.0`, `9.0a`, `12.0+PTX` or `gfx90a`. Default: torch's.")
    ] = ()
    manylinux: Annotated[
        str,
        Meta(description="The floor to meet, like `2_28`, with a fetched toolchain. Default: this machine's compiler."),
    ] = ""
    macos: Annotated[str, Meta(description="The oldest macOS to serve. Default: 14.0 with torch, or else 11.0.")] = ""
    conda_packages: Annotated[
        Strings, Meta(description="conda-forge libraries and tools to build with, on Linux.")
    ] = ()
    env: Annotated[dict[str, str], Meta(description="Environment variables for `before-build` and the backend.")] = {}
    patches: Annotated[
        Strings, Meta(description="Patches to apply to a copy of the project, as globs relative to the config file.")
    ] = ()
    before_build: Annotated[
        Strings, Meta(description="Shell commands to run in the copy, in the build environment.")
    ] = ()
    build_requires: Annotated[Strings, Meta(description="Build requirements beside the project's own.")] = ()
    config_settings: Annotated[dict[str, str | Strings], Meta(description="Settings for the PEP 517 backend.")] = {}
    test_requires: Annotated[Strings, Meta(description="Requirements of the `smoke` commands.")] = ()
    smoke: Annotated[
        Strings, Meta(description="Shell commands to run with the wheel installed. `{project}` is the project's copy.")
    ] = ()
    gpu_smoke: Annotated[Strings, Meta(description="Like `smoke`, but reported as not run where there is no GPU.")] = ()
    reuse: Annotated[
        bool, Meta(description="Whether an earlier wheel may serve on the `local` and `nightly` channels.")
    ] = False
    rebuild_on: Annotated[
        Strings, Meta(description="With reuse: packaged Python files that also feed the compiler, as globs.")
    ] = ()
    debug_info: Annotated[
        Literal["keep", "strip", "split"],
        Meta(description="`split` strips, and writes a `.debug.zip` beside the wheel."),
    ] = "keep"
    compiler_cache: Annotated[bool, Meta(description="Whether to compile through ccache.")] = True
    remote_cache: Annotated[str, Meta(description="A shared compiler cache, as ccache's `remote_storage`.")] = ""
    memory_per_job: Annotated[
        float, Meta(description="Gigabytes for each compiler. Default: 4 for GPU code, 2 with torch, else 1.")
    ] = 0
    torch_pin: Annotated[
        Literal["exact", "minor", "floor"],
        Meta(description="The requirement on torch: `==2.14.1`, `~=2.14.1` or `>=2.14.1`."),
    ] = "exact"
    torch_index: Annotated[
        str, Meta(description="The index to take torch from. `{accelerator}` stands for a label like `cu130`.")
    ] = ""
    version_label: Annotated[
        str,
        Meta(description="The local version. A part whose axis the project lacks is left out; empty means no label."),
    ] = "{accelerator}.torch{torch}"
    runner: Annotated[
        str, Meta(description="The GitHub runner to build on. Default: a hosted one for the platform.")
    ] = ""
    gpu_runner: Annotated[
        str, Meta(description="The GitHub runner with a GPU that repeats the smoke test of a GPU variant.")
    ] = ""
    image: Annotated[
        str,
        Meta(description="The container to build in: one of `images`, a PyTorch-style name, or any image's reference."),
    ] = ""
    repair: RepairSettings = RepairSettings()
    check: CheckSettings = CheckSettings()


class Override(Settings, frozen=True, kw_only=True):
    select: Annotated[Strings, Meta(description="The variants to change, as globs on their names.")]


class ImageSettings(Table, frozen=True, kw_only=True):
    kind: Annotated[
        Literal["builder", "ci", "dev", "runtime"] | None,
        Meta(description="What it is for. Default: what its name says, or else `builder`."),
    ] = None
    os: Annotated[str, Meta(description="`almalinux8`, `focal`, `jammy`, `noble` or `bookworm`.")] = ""
    base: Annotated[str, Meta(description="An image of that system to start from, in place of the public one.")] = ""
    machine: Annotated[str, Meta(description="`x86_64`, `aarch64` or `s390x`.")] = ""
    accelerator: Annotated[str, Meta(description="Like `cu130`.")] = ""
    python: Annotated[Strings, Meta(description="Default: the project's for a builder, or else its first.")] = ()
    components: Annotated[
        Strings, Meta(description="More parts, like `cudnn` or `gcc 14`. `no ccache` leaves a usual one out.")
    ] = ()
    packages: Annotated[Strings, Meta(description="Packages of its system.")] = ()
    requires: Annotated[Strings, Meta(description="Python requirements. A runtime image's must be exact.")] = ()
    index: Annotated[str, Meta(description="The index that they come from.")] = ""


class CiSettings(Table, frozen=True, kw_only=True):
    install: Annotated[str, Meta(description="How generated workflows get wheelyard: a URL or a path.")] = ""
    index: Annotated[
        str,
        Meta(description="Where they publish: `s3://BUCKET/PREFIX`, or a folder on `ci.runner`. Default: an artifact."),
    ] = ""
    aws_role: Annotated[str, Meta(description="The role that they assume through OIDC to write to S3.")] = ""
    aws_region: Annotated[str, Meta(description="The bucket's region.")] = "us-east-1"
    pypi: Annotated[bool, Meta(description="Whether a promotion goes on to PyPI.")] = False
    pypi_accelerator: Annotated[str, Meta(description="The accelerator that PyPI gets, if there are several.")] = ""
    pypi_torch: Annotated[str, Meta(description="The torch that PyPI gets, if there are several.")] = ""
    nightly: Annotated[str, Meta(description="The cron line of the nightly build; empty for none.")] = "17 7 * * *"
    channel: Annotated[
        Literal["nightly", "test"], Meta(description="The channel of a run that is started by hand.")
    ] = "nightly"
    all_label: Annotated[str, Meta(description="The label that gives a pull request the whole matrix.")] = (
        "ciflow/binaries/all"
    )
    implied_labels: Annotated[dict[str, Strings], Meta(description="For a label, the others that it brings.")] = {}
    labels: Annotated[
        Strings, Meta(description="Valid labels that no workflow file shows, like `test-config/slow` or `ciflow/gpu`.")
    ] = ()
    disabled_jobs: Annotated[str, Meta(description="The file or URL with the records of disabled jobs.")] = ""
    unstable_jobs: Annotated[str, Meta(description="Likewise for unstable jobs.")] = ""
    disabled_tests: Annotated[str, Meta(description="The file or URL that lists flaky tests.")] = ""
    periodic: Annotated[
        str, Meta(description="The cron line of the run that checks for leaks and reruns disabled tests.")
    ] = "29 8 * * *"
    runner: Annotated[str, Meta(description="The runner that plans, checks and publishes.")] = "ubuntu-24.04"
    minutes: Annotated[int, Meta(description="The longest that a build job may run.")] = 360
    rounds: Annotated[int, Meta(description="How many jobs in a row one build may take, each resuming the last.")] = 2
    registry: Annotated[str, Meta(description="Where images are pushed, like `ghcr.io/acme`.")] = ""
    image_tags: Annotated[
        dict[str, str], Meta(description="Tags to use in place of those that derive from the images' contents.")
    ] = {}


class PinSettings(Table, frozen=True, kw_only=True):
    repository: Annotated[str, Meta(description="Its git URL or path.")]
    branch: Annotated[str, Meta(description="The branch that `update` follows. Default: its default one.")] = ""
    file: Annotated[str, Meta(description="Default: `NAME.txt` in a `ci_commit_pins` folder.")] = ""
    subdirectory: Annotated[str, Meta(description="Where its Python project is.")] = ""
    config: Annotated[str, Meta(description="The config to build it with. Default: its own, or this matrix.")] = ""
    release: Annotated[str, Meta(description="What a branch cut pins it to, like `r{version}`.")] = ""


class PerfSettings(Table, frozen=True, kw_only=True):
    workloads: Annotated[dict[str, str], Meta(description="The shell commands to time, by name.")] = {}
    setup: Annotated[Strings, Meta(description="Shell commands to run once in each checkout, untimed.")] = ()
    runs: Annotated[int, Meta(description="Timed runs of each workload.")] = 20
    warmup: Annotated[int, Meta(description="Untimed runs before those.")] = 1
    threshold: Annotated[str, Meta(description="The slowdown that is a regression.")] = "5%"
    store: Annotated[str, Meta(description="A folder or `s3://` place for baselines. Default: inside `.git`.")] = ""
    machine: Annotated[
        str, Meta(description="Names machines that are alike. Default: the processor and its count.")
    ] = ""


class ReleaseEdit(Table, frozen=True, kw_only=True):
    files: Annotated[Strings, Meta(description="Globs, from the top of the repository.")]
    find: str
    replace: str
    regex: bool = False


class ReleaseSettings(Table, frozen=True, kw_only=True):
    repositories: Annotated[Strings, Meta(description="Whose `@main` references a branch cut rewrites.")] = ()
    files: Annotated[Strings, Meta(description="Where it looks for them, as globs.")] = (".github/**",)
    edits: Annotated[
        tuple[ReleaseEdit, ...], Meta(description="Your own, each with `files`, `find`, `replace` and maybe `regex`.")
    ] = ()


class RpmSwitch(Table, frozen=True, kw_only=True):
    default: Annotated[bool, Meta(description="Whether it is on unless rpmbuild is told otherwise.")] = True
    variable: Annotated[str, Meta(description="What the build gets as 1 or 0. Default: `USE_NAME`.")] = ""
    build_requires: Annotated[Strings, Meta(description="The packages that it needs while it is on.")] = ()


class RpmSettings(Table, frozen=True, kw_only=True):
    spec: Annotated[str, Meta(description="A spec that people maintain, to update in place of generating one.")] = ""
    name: Annotated[str, Meta(description="Of the source package. Default: `python-NAME`.")] = ""
    release: Annotated[str, Meta(description="The package's release.")] = "1"
    license: Annotated[str, Meta(description="Default: the project's.")] = ""
    packager: Annotated[str, Meta(description="For the changelog. Default: the project's first maintainer.")] = ""
    source: Annotated[str, Meta(description="The source archive's URL, with `{version}`.")] = ""
    modules: Annotated[
        Strings, Meta(description="All that it puts in site-packages. Default: the project's name.")
    ] = ()
    build_requires: Annotated[Strings, Meta(description="The distribution's packages that the build needs.")] = ()
    switches: Annotated[dict[str, RpmSwitch], Meta(description="`%bcond` switches, by name.")] = {}
    system_libraries: Annotated[
        dict[str, Strings], Meta(description="For each NAME, the packages that a switch for `USE_SYSTEM_NAME` needs.")
    ] = {}
    keep: Annotated[
        dict[str, str] | None,
        Meta(description="The folders of `third_party/` that stay, each with its version or with none. Default: all."),
    ] = None


class Config(Settings, frozen=True, kw_only=True):
    python: Annotated[
        Strings, Meta(description="Python versions, like `3.12` or `3.14t`. Default: the running one.")
    ] = ()
    torch: Annotated[
        Strings | None,
        Meta(
            description="torch versions; `2.14` is its newest known patch, `nightly` the newest nightly, "
            "`installed` an environment's own. "
            "Default: one, if the build requires torch."
        ),
    ] = None
    accelerators: Annotated[
        Strings, Meta(description="`cpu`, `cu130`, `rocm7.2` or `xpu`. Default with torch: what fits this machine.")
    ] = ()
    platforms: Annotated[
        Strings, Meta(description="Like `linux-x86_64` or `macos-arm64`. Default: this machine's.")
    ] = ()
    skip: Annotated[Strings, Meta(description="Variants to leave out, as globs on their names.")] = ()
    torch_environment: Annotated[
        str, Meta(description='For `torch = "installed"`: that environment or its Python. Default: the active one.')
    ] = ""
    abi3: Annotated[
        str, Meta(description="One build serves this Python and all later ones that have a GIL. `build` verifies it.")
    ] = ""
    torch_stable_abi: Annotated[
        str, Meta(description="One build serves this torch and all later ones. `build` verifies it.")
    ] = ""
    pull_request: Annotated[
        Strings,
        Meta(
            description="The reduced matrix, as globs. Default: one variant for each platform and kind of accelerator."
        ),
    ] = ()
    catalog: Annotated[
        Strings, Meta(description="Files that extend or override the catalog, relative to the config file.")
    ] = ()
    leave_out: Annotated[
        Strings, Meta(description="Untracked files and folders, like data sets, that builds do not copy, as globs.")
    ] = ()
    ci: CiSettings = CiSettings()
    images: Annotated[dict[str, ImageSettings], Meta(description="Container images, by name.")] = {}
    pins: Annotated[dict[str, PinSettings], Meta(description="Companion repositories, by name.")] = {}
    perf: PerfSettings = PerfSettings()
    release: ReleaseSettings = ReleaseSettings()
    rpm: RpmSettings = RpmSettings()
    overrides: Annotated[tuple[Override, ...], Meta(description="Other values for some variants. Later ones win.")] = ()
