"""Records where vendored libraries came from: a CycloneDX SBOM, and their licences."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

import wheelyard
from wheelyard.repair.owners import Owner, owners_of
from wheelyard.wheel.draft import Draft
from wheelyard.wheel.name import normalize

SBOM = "sboms/wheelyard.cdx.json"


def record(draft: Draft, vendored: Mapping[str, Path]) -> None:
    owners = list(dict.fromkeys(owners_of(list(vendored.values()))))
    for owner in owners:
        for licence in owner.licences:
            top = os.path.commonpath([file.parent for file in owner.licences])
            _add_licence(draft, f"vendored/{owner.name}/{licence.relative_to(top).as_posix()}", licence)
    if packaged := [owner for owner in owners if owner.purl]:
        draft.put_info(SBOM, _sbom(draft, packaged))


def _add_licence(draft: Draft, name: str, file: Path) -> None:
    draft.put_info(f"licenses/{name}", file)
    # Older metadata has no License-File field.
    is_declarable = draft.metadata.get("Metadata-Version") >= "2.4"
    if is_declarable and name not in draft.metadata.all("License-File"):
        draft.metadata.add("License-File", name)


def _component(name: str, version: str, purl: str) -> dict[str, str]:
    return {"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl}


def _sbom(draft: Draft, owners: list[Owner]) -> bytes:
    earlier: dict[str, Any] = msgspec.json.decode(draft.source.info(SBOM) or b"{}")
    listed = [*earlier.get("components", []), *(_component(owner.name, owner.version, owner.purl) for owner in owners)]
    components = dict(sorted({component["purl"]: component for component in listed}.items()))
    project, version = normalize(draft.name.project), str(draft.name.version)
    wheel = _component(project, version, f"pkg:pypi/{project}@{quote(version)}")
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.4",
        "version": 1,
        "metadata": {"component": wheel, "tools": [{"name": "wheelyard", "version": wheelyard.__version__}]},
        "components": list(components.values()),
        "dependencies": [
            {"ref": wheel["purl"], "dependsOn": list(components)},
            *({"ref": purl} for purl in components),
        ],
    }
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"
