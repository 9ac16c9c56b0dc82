"""Pages for a channel's dependencies, whose links lead to their real hosts.

With them an accelerator's folder can be an installer's only index, and its torch is always the right one.
"""

import html
import re
import sys
from collections.abc import Iterator
from functools import cache, partial
from itertools import zip_longest
from urllib.parse import urlsplit

from msgspec.structs import replace

from wheelyard import process, web
from wheelyard.catalog.releases import series_of
from wheelyard.config.catalogfile import load_catalog
from wheelyard.config.indexes import read_indexes
from wheelyard.files import scratch_dir
from wheelyard.index import pages
from wheelyard.index.entries import all_folders, folders_of
from wheelyard.index.publish import load_listing, write_pages
from wheelyard.index.state import BUILT_WITH_TORCH, Registry
from wheelyard.index.stores import Store
from wheelyard.parallel import map_all
from wheelyard.provision.uv import uv_command, uv_variables
from wheelyard.wheel.requirements import project_of

_KEPT_ATTRIBUTES = (
    "data-requires-python",
    "data-core-metadata",
    "data-dist-info-metadata",
    "data-yanked",
    "data-upload-time",
)


def pass_through(
    store: Store, channel: str, registry: Registry, needs: dict[str, list[str]], *, refresh: bool
) -> list[str]:
    """`needs` has some projects' requirements; with `refresh`, all are read. Returns warnings."""
    current = registry.channels[channel]
    folders = all_folders(current.projects.values())
    if refresh or any(f not in current.passed_through or f.partition("/")[0] not in current.resolved for f in folders):
        needs = {project: load_listing(store, channel, project).requires for project in current.projects}
    warnings, fetch = [], cache(_links_on)
    done: dict[str, tuple[list[str], dict[str, list[str]]] | None] = {}
    for accelerator in sorted(folder for folder in folders if "/" not in folder):
        here = (
            lines for project, lines in needs.items() if folders_of(current.projects[project].folders, [accelerator])
        )
        wanted = {line for lines in here for line in lines if project_of(line) not in current.projects}
        known = set(current.resolved.get(accelerator, ()))
        own = [folder for folder in folders if folder.partition("/")[0] == accelerator]
        if not wanted or (wanted <= known and not refresh and current.passed_through.keys() >= set(own)):
            continue
        try:
            sources, on_pypi = _resolve(sorted(wanted | known), accelerator, registry.torch_index)
            sources = {name: index for name, index in sources.items() if name not in current.projects}
            links = dict(
                zip(sources, map_all(lambda item: fetch(f"{item[1]}/{item[0]}/"), sources.items()), strict=True)
            )
        except (process.CommandError, OSError, ValueError) as error:
            cause = " ".join(process.without_credentials(str(getattr(error, "output", error))).split())[-200:]
            warnings.append(
                f"{channel}/{accelerator} has no pages for dependencies, so its lines name other indexes too: {cause}"
            )
            done[accelerator] = None
            continue
        for folder in own:
            for name, found in links.items():
                shown = [link for file, link in found if name != "torch" or _is_right_torch(file, folder, on_pypi)]
                # Generation 0: a wheel of this name that is published here later takes the page over.
                pages.write_page(
                    store,
                    f"{channel}/{folder}/{name}/index.html",
                    0,
                    partial(pages.html_page, name, 0, shown),
                    again=True,
                )
        done[accelerator] = (sorted(wanted | known), dict.fromkeys(own, sorted(links)))

    def adjust(latest: Registry) -> bool:
        now = latest.channels[channel]
        for accelerator, outcome in done.items():
            now.resolved.pop(accelerator, None)
            if outcome:
                now.resolved[accelerator] = outcome[0]
                now.passed_through |= {
                    f: sorted({*names, *now.passed_through.get(f, ())}) for f, names in outcome[1].items()
                }
        return True

    if done:
        write_pages(store, channel, {}, adjust)
    return warnings


def _resolve(lines: list[str], accelerator: str, torch_index: str) -> tuple[dict[str, str], bool]:
    """Each project that the requirements can bring in, with its index; and whether torch's is PyPI."""
    catalog = load_catalog()
    torches = [line for line in lines if project_of(line) == "torch"]
    others = [line for line in lines if line not in torches]
    # Requirements that different wheels have on one project may exclude each other.
    by_project: dict[str, list[str]] = {}
    for line in others:
        by_project.setdefault(project_of(line), []).append(line)
    sources: dict[str, str] = {}
    for some in zip_longest(*by_project.values()):
        sources |= dict(_compile(list(filter(None, some)), []))
    series = {match[1] for line in torches if (match := re.search(r"==\s*(\d+\.\d+)", line))}
    on_pypi = (
        not torch_index
        and bool(series)
        and all(s in catalog.torch and catalog.torch[s].pypi == accelerator for s in series)
    )
    on_pypi = on_pypi and not any("dev" in line for line in torches)
    # Another dependency may be what brings torch in, and it must still be this accelerator's.
    for line in torches or ["torch"] * ("torch" in sources):
        index = torch_index or f"{catalog.torch_index['nightly' if 'dev' in line else 'release']}/{{accelerator}}"
        url = index.replace("{accelerator}", accelerator)
        found = dict(_compile([line], [] if on_pypi else ["--index", url]))
        if not on_pypi and urlsplit(found.get("torch", "")).path != urlsplit(url).path.rstrip("/"):
            raise ValueError(f"{index} has no {line}")
        sources = found | sources | {"torch": found["torch"]}
    return sources | {name: sources.get("torch", sources[name]) for name in BUILT_WITH_TORCH & sources.keys()}, on_pypi


def _compile(lines: list[str], flags: list[str]) -> Iterator[tuple[str, str]]:
    with scratch_dir() as folder:
        (folder / "in.txt").write_text("\n".join(lines), encoding="utf-8")
        options = [
            "--quiet",
            "--universal",
            "--python",
            sys.executable,
            "--python-version",
            "3.10",
            "--no-annotate",
            "--no-build",
        ]
        variables = {
            name: value
            for name, value in uv_variables(replace(read_indexes(folder), extra=(), strategy="")).items()
            if name != "UV_FIND_LINKS"
        }
        # The pages are optional, so a publisher that cannot reach an index should not wait long for it.
        variables.setdefault("UV_HTTP_RETRIES", "1")
        output = process.run(
            uv_command("pip", "compile", "in.txt", *options, "--emit-index-annotation", *flags),
            cwd=folder,
            env=variables,
        )
    for name, index in re.findall(r"^([\w.-]+)==.*\n\s+# from (https?://\S+)", output, re.MULTILINE):
        yield name, index.rstrip("/")


def _links_on(page: str) -> list[tuple[str, str]]:
    """Each file's name and its anchor, made anew so that nothing else of the other page comes along."""
    links = []
    for file, url, attributes in web.index_links(page):
        if "@" in urlsplit(url).netloc:
            raise ValueError(f"the links on {page} hold credentials")
        more = "".join(f' {name}="{html.escape(attributes[name])}"' for name in _KEPT_ATTRIBUTES if name in attributes)
        links.append((file, f'<a href="{html.escape(url)}"{more}>{html.escape(file)}</a><br>\n'))
    return links


def _is_right_torch(file: str, folder: str, on_pypi: bool) -> bool:
    accelerator, _, series = folder.partition("/torch")
    own = series_of([*file.split("-"), ""][1])
    release = load_catalog().torch.get(own)
    is_this_build = not on_pypi or (release is not None and release.pypi == accelerator and "linux" in file)
    return is_this_build and series in ("", own)
