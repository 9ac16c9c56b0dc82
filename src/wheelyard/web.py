"""The one way to fetch a URL, and to read the links of an index's page."""

import base64
import time
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from wheelyard.errors import InputError
from wheelyard.process import without_credentials

_SECONDS_TO_WAIT = 60
_PAUSES = (0.5, 2)


def open_url(url: str, headers: Mapping[str, str] | None = None) -> HTTPResponse:
    """Credentials, in the URL or in the headers, go to its own host alone."""
    parts, own = urlsplit(url), dict(headers or {})
    credentials, _, host = parts.netloc.rpartition("@")
    if parts.scheme not in ("http", "https"):
        raise OSError("it is not an http or https URL")
    if credentials:
        own["Authorization"] = "Basic " + base64.b64encode(unquote(credentials).encode()).decode()
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    for name, value in own.items():
        (request.add_unredirected_header if name == "Authorization" else request.add_header)(name, value)
    try:
        response: HTTPResponse = urllib.request.urlopen(request, timeout=_SECONDS_TO_WAIT)
    except (HTTPException, ValueError) as error:
        raise OSError(str(error)) from None
    return response


def read_source(place: str, base: Path, headers: Mapping[str, str] | None = None) -> bytes:
    """A file relative to `base`, or a URL, which gets three tries."""
    if "://" not in place:
        return (base / place).read_bytes()
    pauses = list(_PAUSES)
    while True:
        try:
            with open_url(place, headers) as response:
                return response.read()
        except (OSError, HTTPException) as error:
            if not pauses or (isinstance(error, HTTPError) and error.code < 500):
                raise InputError(f"{without_credentials(place)} cannot be fetched: {error}") from None
            time.sleep(pauses.pop(0))
