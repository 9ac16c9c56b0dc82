"""A file on a web server, of which only the parts that are read are fetched."""

import io
import re
import shutil
import tempfile
from typing import IO, Any

from wheelyard.web import open_url

_BLOCK = 1 << 18


def open_remote(url: str) -> IO[bytes]:
    """From a server that does not serve ranges, the whole file is fetched."""
    with open_url(url, {"Range": "bytes=0-0"}) as response:
        size = re.fullmatch(r"bytes 0-0/(\d+)", response.headers.get("Content-Range", ""))
        if response.status == 206 and size:
            response.read()
            return io.BufferedReader(_Ranges(url, int(size[1])), _BLOCK)
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        shutil.copyfileobj(response, copy)
    copy.seek(0)
    return copy


class _Ranges(io.RawIOBase):
    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        with open_url(self._url, {"Range": f"bytes={self._position}-{end - 1}"}) as response:
            if response.status != 206:
                raise OSError("the server stopped serving ranges")
            data = response.read(end - self._position + 1)[: end - self._position]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
