"""What other package formats say about a project, from a wheel's METADATA or from pyproject.toml."""

from typing import Any

import msgspec

from wheelyard.wheel.headers import Headers

_HOME_LABELS = ("homepage", "home", "source", "repository")
# Beyond this, the field holds the licence's text and not its name.
_LONGEST_LICENCE = 100


class ProjectFacts(msgspec.Struct, frozen=True):
    summary: str
    license: str
    url: str
    author: str

    @classmethod
    def of_metadata(cls, metadata: Headers) -> "ProjectFacts":
        urls = dict(line.partition(",")[::2] for line in metadata.all("Project-URL")) | {
            "home": metadata.get("Home-page")
        }
        people = (metadata.get(field) for field in ("Maintainer-email", "Author-email", "Maintainer", "Author"))
        licence = metadata.get("License-Expression") or metadata.get("License")
        return cls._of(metadata.get("Name"), metadata.get("Summary"), licence, urls, next(filter(None, people), ""))

    @classmethod
    def of_pyproject(cls, name: str, table: dict[str, Any]) -> "ProjectFacts":
        licence = table.get("license", "")
        people: list[Any] = [*table.get("maintainers", ()), *table.get("authors", ()), {}]
        person = people[0] if isinstance(people[0], dict) else {"name": people[0]}
        author = f"{person.get('name', '')} <{person['email']}>" if "email" in person else person.get("name", "")
        licence = licence.get("text", "") if isinstance(licence, dict) else licence
        return cls._of(name, str(table.get("description", "")), str(licence), table.get("urls", {}), str(author))

    @classmethod
    def _of(cls, name: str, summary: str, licence: str, urls: dict[str, str], author: str) -> "ProjectFacts":
        by_label = {label.strip().lower(): str(url).strip() for label, url in urls.items() if url}
        url = next((by_label[label] for label in (*_HOME_LABELS, *by_label) if label in by_label), "")
        licence = licence if len(licence) <= _LONGEST_LICENCE else ""
        return cls(summary or f"The Python package {name}", licence, url, author.strip() or f"The {name} maintainers")
