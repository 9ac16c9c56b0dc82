"""Runs a parcel in a container."""

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from wheelyard import process
from wheelyard.build.pipeline import Built
from wheelyard.config.indexes import Indexes
from wheelyard.elsewhere.engine import Engine
from wheelyard.elsewhere.parcel import Parcel, Relay
from wheelyard.files import cache_dir
from wheelyard.progress import Progress
from wheelyard.provision.uv import index_variables

_INSIDE = "/wheelyard"
_CERTIFICATES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE")
# The container is on this machine's network, and so needs this machine's way to the packages.
_PASSED = (
    *("WHEELYARD_CONDA_CHANNEL", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)


def run_in_container(engine: Engine, reference: str, parcel: Parcel, progress: Progress) -> list[Built]:
    # Toolchains and environments fit one image; compiled objects are told apart by their compiler.
    own_cache = cache_dir("containers", hashlib.sha256(reference.encode()).hexdigest()[:12])
    (own_cache / "ccache").mkdir(exist_ok=True)
    mounts = {
        parcel.folder: f"{_INSIDE}/run",
        own_cache: f"{_INSIDE}/cache",
        cache_dir("ccache"): f"{_INSIDE}/cache/ccache",
    }
    variables = {name: value for name in _PASSED if (value := os.environ.get(name))}
    variables |= dict.fromkeys(("WHEELYARD_CACHE_DIR", "HOME"), f"{_INSIDE}/cache")
    if certificates := next(filter(None, map(os.environ.get, _CERTIFICATES)), None):
        variables |= dict.fromkeys(_CERTIFICATES, f"{_INSIDE}/run/{parcel.include(Path(certificates))}")
    variables |= _way_to_packages(parcel.project.indexes, mounts)
    parcel.address(variables)
    where, status, output = reference.rpartition("/")[2].partition(":")[0], 0, ""
    try:
        engine.run(reference, mounts, f"{_INSIDE}/run/start.sh", Relay(progress, where))
    except process.CommandError as error:
        status, output = error.status, error.output
    return parcel.unpack(where, f"{_INSIDE}/run", status, output)


def _way_to_packages(indexes: Indexes, mounts: dict[Path, str]) -> dict[str, str]:
    """The variables for pip and uv in the container. The folders that they name are added to `mounts`."""

    def inside(place: str) -> str:
        name, scheme, rest = place.partition("file://")
        if not scheme and (not place or "://" in place):
            return place
        folder = Path(unquote(urlsplit(scheme + rest).path) if scheme else place)
        # An index's pages may link to files beside it.
        top = folder.parent if scheme and folder.name == "simple" else folder
        mount = mounts.setdefault(top, f"{_INSIDE}/links/{len(mounts)}:ro").removesuffix(":ro")
        return f"{name if scheme else ''}file://{Path(mount, folder.relative_to(top))}"

    moved = replace(
        indexes,
        default=inside(indexes.default),
        extra=tuple(map(inside, indexes.extra)),
        find_links=tuple(map(inside, indexes.find_links)),
    )
    variables = index_variables(moved) | {
        "PIP_INDEX_URL": _without_name(moved.default),
        "PIP_EXTRA_INDEX_URL": " ".join(map(_without_name, moved.extra)),
        "PIP_FIND_LINKS": " ".join(moved.find_links),
        "PIP_TRUSTED_HOST": " ".join(moved.insecure_hosts),
        "PIP_NO_INDEX": "1" if moved.are_off else "",
    }
    return {name: value for name, value in variables.items() if value}


def _without_name(index: str) -> str:
    return re.sub(r"^[\w.-]+=", "", index)
