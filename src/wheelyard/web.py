"""The one way to fetch a URL. Connections are kept open, since resolving a wheel takes a hundred requests."""

import base64
import io
import os
import ssl
import time
import urllib.request
from collections.abc import Mapping
from email.message import Message
from functools import cache
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit

import urllib3

from wheelyard.errors import InputError
from wheelyard.process import without_credentials

_SECONDS_TO_WAIT = 60
_PAUSES = (0.5, 2)
_MOST_CONNECTIONS = 16
# The one retry is for a kept connection that the server has closed since.
_RETRIES = urllib3.Retry(total=None, connect=0, read=1, other=0, redirect=10, respect_retry_after_header=False)


class Response(io.BufferedReader):
    def __init__(self, answer: urllib3.BaseHTTPResponse, url: str) -> None:
        super().__init__(_Body(answer))
        self.status, self.headers = answer.status, answer.headers
        self.url = url
        """After redirects."""
        for step in answer.retries.history if answer.retries else ():
            self.url = urljoin(self.url, step.redirect_location or "")


class _Body(io.RawIOBase):
    def __init__(self, answer: urllib3.BaseHTTPResponse) -> None:
        self._answer = answer

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._answer.readinto(buffer)
        except urllib3.exceptions.HTTPError as error:
            raise OSError(str(error)) from None

    def close(self) -> None:
        # A connection whose answer was read to its end is back in the pool by now.
        self._answer.close()
        super().close()


def open_url(url: str, headers: Mapping[str, str] | None = None) -> Response:
    """Raises HTTPError or another OSError. Credentials, in the URL or in the headers, go to its own host alone."""
    parts, own = urlsplit(url), dict(headers or {})
    credentials, _, host = parts.netloc.rpartition("@")
    if parts.scheme not in ("http", "https"):
        raise OSError("it is not an http or https URL")
    if credentials:
        own["Authorization"] = _basic(credentials)
    plain = parts._replace(netloc=host).geturl()
    proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(parts.scheme)
    try:
        pool = _pool(proxy, os.environ.get("SSL_CERT_FILE"))
        answer = pool.request("GET", plain, headers=own, preload_content=False)
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        reason = getattr(error, "reason", None) or error
        raise OSError(str(reason.__cause__ or reason)) from None
    if answer.status >= 300:
        answer.drain_conn()
        raise HTTPError(plain, answer.status, answer.reason or "", Message(), None)
    return Response(answer, plain)


@cache
def _pool(proxy: str | None, _certificates: str | None) -> urllib3.PoolManager:
    options: dict[str, Any] = {"maxsize": _MOST_CONNECTIONS, "timeout": _SECONDS_TO_WAIT, "retries": _RETRIES}
    options["ssl_context"] = ssl.create_default_context()
    if not proxy:
        return urllib3.PoolManager(**options)
    address = proxy if "://" in proxy else f"http://{proxy}"
    credentials = urlsplit(address).netloc.rpartition("@")[0]
    login = {"Proxy-Authorization": _basic(credentials)} if credentials else None
    return urllib3.ProxyManager(address, proxy_headers=login, **options)


def _basic(credentials: str) -> str:
    return "Basic " + base64.b64encode(unquote(credentials).encode()).decode()


def read_source(place: str, base: Path, headers: Mapping[str, str] | None = None) -> bytes:
    """A file relative to `base`, or a URL, which gets three tries."""
    if "://" not in place:
        return (base / place).read_bytes()
    pauses = list(_PAUSES)
    while True:
        try:
            with open_url(place, headers) as response:
                return response.read()
        except OSError as error:
            if not pauses or (isinstance(error, HTTPError) and error.code < 500):
                raise InputError(f"{without_credentials(place)} cannot be fetched: {error}") from None
            time.sleep(pauses.pop(0))
