"""Serves an index's folder on loopback, with JSON for the installers that ask for it."""

from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from wheelyard.errors import InputError
from wheelyard.index.lines import offered_by
from wheelyard.index.records import existing_index
from wheelyard.index.state import FORMAT
from wheelyard.support.simple import JSON_PAGE


class _Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path: str) -> str:
        file = super().translate_path(path)
        as_json = Path(file, "index.json")
        return (
            str(as_json)
            if file.endswith("/") and JSON_PAGE in self.headers.get("Accept", "") and as_json.is_file()
            else file
        )

    def guess_type(self, path: object) -> str:
        return JSON_PAGE if str(path).endswith("/index.json") else super().guess_type(str(path))

    def end_headers(self) -> None:
        self.send_header("Vary", "Accept")
        self.send_header("Cache-Control", "no-cache")
        super().end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def index_server(folder: Path | str, port: int = 0) -> ThreadingHTTPServer:
    """It is bound; call `serve_forever`."""
    if "://" in str(folder):
        raise InputError(f"{folder}: only a folder can be served")
    if not 0 <= port <= 0xFFFF:
        raise InputError(f"{port} is not a port")
    existing_index(folder)
    return ThreadingHTTPServer(("127.0.0.1", port), partial(_Handler, directory=str(folder)))


def install_lines(folder: Path | str, url: str) -> list[str]:
    """pip's line for each choice that the landing page offers."""
    store, registry = existing_index(folder)
    if registry.format < FORMAT:
        from wheelyard.index.dependencies import Dependencies
        from wheelyard.index.remote import Remote
        from wheelyard.index.view import IndexView

        with closing(Remote()) as remote:
            view = IndexView(store, registry, {})
            Dependencies(view, registry.resolved_with, remote, may_ask_upstream=False).resolve(())
    offered = offered_by(registry)
    return list(dict.fromkeys(offered.pip_line(row, f"{url}/") for row in offered.rows))
