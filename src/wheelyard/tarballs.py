"""Unpacks a tar file within its folder, which tarfile can do only from Python 3.11.4. Debian 12 has 3.11.2."""

import os
import shutil
import tarfile
from pathlib import Path

from wheelyard.errors import InputError


def unpack_tar(path: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    top = folder.resolve()
    with tarfile.open(path) as archive:
        for member in archive:
            place = (top / member.name).resolve()
            target = (place.parent / member.linkname).resolve() if member.issym() else place
            if not (place.is_relative_to(top) and target.is_relative_to(top)) or member.isdev():
                raise InputError(f"{path.name}: {member.name} is not a plain path inside the archive")
            (place if member.isdir() else place.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                place.symlink_to(member.linkname)
            elif source := archive.extractfile(member):
                with source, place.open("wb") as file:
                    shutil.copyfileobj(source, file, 1 << 20)
                place.chmod(0o755 if member.mode & 0o100 else 0o644)
                os.utime(place, (member.mtime, member.mtime))
