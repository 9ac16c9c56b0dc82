"""Runs a parcel in a container."""

import hashlib
import os
from pathlib import Path

from wheelyard import process
from wheelyard.build.pipeline import Built
from wheelyard.elsewhere.engine import Engine
from wheelyard.elsewhere.parcel import Parcel, Relay
from wheelyard.files import cache_dir
from wheelyard.matrix.findlinks import find_links
from wheelyard.progress import Progress

_INSIDE = "/wheelyard"
_CERTIFICATES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE")
# The container is on this machine's network, and so needs this machine's way to the packages.
_PASSED = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_NO_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL"),
    *("UV_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "UV_INSECURE_HOST"),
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
    if "PIP_INDEX_URL" in variables and "UV_INDEX_URL" not in variables:
        variables.setdefault("UV_DEFAULT_INDEX", variables["PIP_INDEX_URL"])
    if certificates := next(filter(None, map(os.environ.get, _CERTIFICATES)), None):
        variables |= dict.fromkeys(_CERTIFICATES, f"{_INSIDE}/run/{parcel.include(Path(certificates))}")
    folders = {link: f"{_INSIDE}/links/{number}" for number, link in enumerate(find_links()) if "://" not in link}
    mounts |= {Path(link): f"{place}:ro" for link, place in folders.items()}
    variables["PIP_FIND_LINKS"] = " ".join(folders.get(link, link) for link in find_links())
    parcel.address(variables)
    where, status, output = reference.rpartition("/")[2].partition(":")[0], 0, ""
    try:
        engine.run(reference, mounts, f"{_INSIDE}/run/start.sh", Relay(progress, where))
    except process.CommandError as error:
        status, output = error.status, error.output
    return parcel.unpack(where, f"{_INSIDE}/run", status, output)
