"""Updates a spec that people maintain, and keeps all else in it."""

import io
from pathlib import Path

from wheelyard.errors import InputError
from wheelyard.rpm import text

try:
    from specfile import Specfile
    from specfile.exceptions import SpecfileException
except ImportError:
    raise InputError(
        "updating a spec needs specfile", "Install wheelyard's `rpm` extra, and the system's python3-rpm."
    ) from None


def updated_spec(path: Path, version: str, packager: str) -> tuple[str, list[str]]:
    """The new text, and the file names of its sources."""
    original = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    try:
        spec = Specfile(file=io.StringIO(original), sourcedir=path.parent, force_parse=True)
        if spec.expanded_version != version:
            spec.update_tag("Version", version)
            if not spec.has_autorelease:
                spec.release = "1"
            if not spec.has_autochangelog:
                spec.add_changelog_entry(
                    f"- Update to {version}", author=text.line(packager), timestamp=text.changelog_date()
                )
            if spec.expanded_version != version:
                raise InputError(f"{path}: its Version cannot be made {version}", "Set it by hand, and run this again.")
        with spec.sources() as sources:
            return str(spec), [source.expanded_filename for source in sources]
    except SpecfileException as error:
        raise InputError(f"{path} cannot be parsed: {error}") from None
