"""One call of a compiler."""

import os
from typing import NamedTuple

from wheelyard.build.compiler.settings import LauncherSettings


class Call(NamedTuple):
    program: str
    arguments: list[str]
    variables: dict[str, str]
    settings: LauncherSettings

    @property
    def command(self) -> list[str]:
        return [self.program, *self.arguments]

    @property
    def is_nvcc(self) -> bool:
        return os.path.basename(self.program) == "nvcc"
