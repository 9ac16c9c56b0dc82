"""Reads the pages of a simple index (PEP 503 and 691), and of find-links."""

from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import msgspec

JSON_PAGE = "application/vnd.pypi.simple.v1+json"


class Link(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    file: str
    url: str = ""
    hash: str = ""
    """Like `sha256=...`, if the page gives one."""
    requires_python: str = ""
    metadata: str = ""
    """The hash of its PEP 658 sidecar, or `true`. Empty if it has none."""
    yanked: str | None = None
    uploaded: str = ""


def fetch_links(page: str) -> list[Link]:
    """Raises OSError, or ValueError for a page that cannot be read."""
    from wheelyard.web import open_url

    with open_url(page, {"Accept": f"{JSON_PAGE}, text/html;q=0.1"}) as response:
        data, base = response.read(), response.url
        is_json = response.headers.get("Content-Type", "").startswith(JSON_PAGE)
    links = _json_links(data, base) if is_json else html_links(data, base)
    return [link for link in links if link.url.startswith(("https://", "http://"))]


def html_links(data: bytes, base: str) -> list[Link]:
    parser = _Anchors()
    parser.feed(data.decode(errors="replace"))
    links = []
    for attributes in parser.anchors:
        url, fragment = urldefrag(urljoin(base, attributes.get("href", "")))
        sidecar = attributes.get("data-core-metadata", attributes.get("data-dist-info-metadata", "false"))
        link = Link(
            file=unquote(urlsplit(url).path).rstrip("/").rpartition("/")[2],
            url=url,
            hash=fragment if "=" in fragment and not fragment.startswith("egg=") else "",
            requires_python=attributes.get("data-requires-python", ""),
            metadata="" if sidecar == "false" else sidecar or "true",
            yanked=attributes.get("data-yanked"),
            uploaded=attributes.get("data-upload-time", ""),
        )
        links.append(link)
    return links


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.anchors: list[dict[str, str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.anchors.append({name: value or "" for name, value in attrs})


class _File(msgspec.Struct, rename="kebab"):
    filename: str
    url: str
    hashes: dict[str, str] = {}
    requires_python: str | None = None
    core_metadata: dict[str, str] | bool | None = None
    yanked: str | bool | None = None
    upload_time: str | None = None


class _Project(msgspec.Struct):
    name: str


class _Page(msgspec.Struct):
    files: list[_File] = []
    projects: list[_Project] = []


def _json_links(data: bytes, base: str) -> list[Link]:
    try:
        page = msgspec.json.decode(data, type=_Page)
    except msgspec.DecodeError as error:
        raise ValueError(f"the page cannot be read: {error}") from None
    links = [Link(file=project.name, url=urljoin(base, f"{project.name}/")) for project in page.projects]
    for file in page.files:
        yanked = file.yanked if isinstance(file.yanked, str) else ""
        link = Link(
            file=file.filename,
            url=urldefrag(urljoin(base, file.url)).url,
            hash=_hash_text(file.hashes),
            requires_python=file.requires_python or "",
            metadata=(_hash_text(file.core_metadata) or "true") if file.core_metadata else "",
            yanked=yanked if file.yanked else None,
            uploaded=file.upload_time or "",
        )
        links.append(link)
    return links


def _hash_text(hashes: dict[str, str] | bool) -> str:
    if not isinstance(hashes, dict) or not hashes:
        return ""
    algorithm = "sha256" if "sha256" in hashes else next(iter(hashes))
    return f"{algorithm}={hashes[algorithm]}"
