"""Serves an index's folder on loopback, with JSON for the installers that ask for it."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from wheelyard.errors import InputError
from wheelyard.index.entries import ANY
from wheelyard.index.manage import existing_index
from wheelyard.index.stores import JSON_PAGE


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
    """pip's line for the newest version of each project, channel, accelerator and torch."""
    lines: dict[str, None] = {}
    for channel, current in existing_index(folder)[1].channels.items():
        for project, summary in current.projects.items():
            is_self_contained = current.is_self_contained(project)
            for accelerator, _, _, _, version in summary.cells:
                folder_name = accelerator.strip(ANY) or "cpu"
                is_whole = folder_name in current.resolved or is_self_contained
                flag = "--index-url" if is_whole else "--extra-index-url"
                lines[f"pip install {project}=={version} {flag} {url}/{channel}/{folder_name}/"] = None
    return list(lines)
