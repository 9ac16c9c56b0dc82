"""Importing this registers every rule, in the order of the manual."""

from importlib import import_module

GROUPS = {
    "loading": "Loading",
    "platform": "Platform",
    "torch": "torch",
    "symbols": "Symbols",
    "gpu": "GPUs",
    "python": "Python",
    "packaging": "Packaging",
    "limits": "Your own limits",
    "release": "Releases",
}

for _group in (*GROUPS, "othersystems"):
    import_module(f"{__name__}.{_group}")
