"""How uv is called."""

import os
from pathlib import Path

from wheelyard import process
from wheelyard.config.indexes import Indexes
from wheelyard.files import cache_dir
from wheelyard.support.git import REPOSITORY_VARIABLES

_NOT_INHERITED = (
    *("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_TORCH_BACKEND"),
    *REPOSITORY_VARIABLES,
)
_OLDER_SPELLINGS = ("UV_INDEX_URL", "UV_EXTRA_INDEX_URL")


def inherited_variables() -> dict[str, str]:
    """This process's, without those that lead to another environment or repository."""
    return {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}


def uv_variables(indexes: Indexes | None = None) -> dict[str, str]:
    variables = inherited_variables()
    if indexes:
        settings = index_variables(indexes)
        kept = {name: value for name, value in variables.items() if name not in (*settings, *_OLDER_SPELLINGS)}
        variables = kept | {name: value for name, value in settings.items() if value}
    variables.setdefault("UV_PYTHON_INSTALL_DIR", str(cache_dir("python")))
    return variables | {"UV_CACHE_DIR": str(cache_dir("uv")), "UV_NO_PROGRESS": "1", "NO_COLOR": "1"}


def index_variables(indexes: Indexes) -> dict[str, str]:
    # As URLs, because uv splits the list at commas.
    links = [link if "://" in link else Path(link).as_uri() for link in indexes.find_links]
    return {
        "UV_DEFAULT_INDEX": indexes.default,
        "UV_INDEX": " ".join(indexes.extra),
        "UV_INDEX_STRATEGY": indexes.strategy,
        "UV_FIND_LINKS": ",".join(links),
        "UV_INSECURE_HOST": " ".join(indexes.insecure_hosts),
    }


def uv_command(*arguments: str | Path) -> process.Command:
    import uv

    return [uv.find_uv_bin(), *arguments]


def uv_pip_install(indexes: Indexes, *arguments: str | Path) -> process.Command:
    if indexes.are_off and "--no-index" not in arguments:
        return uv_command("pip", "install", "--no-index", *arguments)
    return uv_command("pip", "install", *arguments)
