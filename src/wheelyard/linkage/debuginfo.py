"""Keeps the debug data that stripping takes out of a wheel."""

import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from wheelyard import process
from wheelyard.binary.elf import Elf
from wheelyard.binary.patch import is_strippable
from wheelyard.files import atomic_write, scratch_dir
from wheelyard.wheel.archive import Wheel


def save_debug_info(wheel: Wheel, binaries: Mapping[str, Elf], archive_path: Path, tools: str = "") -> None:
    """Laid out as gdb's debug-file-directory expects: by build ID. `tools` comes before binutils' names."""
    with (
        scratch_dir() as folder,
        atomic_write(archive_path) as file,
        zipfile.ZipFile(file, "w", strict_timestamps=False) as archive,
    ):
        binary, debug = folder / "binary", folder / "binary.debug"
        for member, elf in binaries.items():
            if elf.kind in ("library", "program") and is_strippable(elf):
                wheel.extract(member, binary)
                process.run([f"{tools}objcopy", "--only-keep-debug", "--compress-debug-sections", binary, debug])
                notes = process.run([f"{tools}readelf", "--notes", binary], env=os.environ | {"LC_ALL": "C"})
                build_id = re.search(r"Build ID: (\w\w)(\w+)", notes)
                # So that the same input gives the same bytes.
                os.utime(debug, (0, 0))
                name = f".build-id/{build_id[1]}/{build_id[2]}.debug" if build_id else f"{member}.debug"
                archive.write(debug, name)
