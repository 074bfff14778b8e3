"""The folder through which the launcher and the processes below it talk."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

VARIABLE = "TORCHOPS_RUN"
# What some process has seen.
REACHED, ENABLED, ON_GPU, OTHER_TORCH = "reached", "enabled", "on_gpu", "other_torch"


class Ledger(NamedTuple):
    folder: str
    torch_file: str  # of the launcher's environment
    report: bool
    fusion: bool

    def as_text(self) -> str:
        return json.dumps(self)

    @staticmethod
    def inherited() -> "Ledger":
        return Ledger(*json.loads(os.environ[VARIABLE]))

    def write(self, name: str, text: str = "") -> None:
        """Over the start of the file. A process may be killed at any time, so it keeps nothing
        back; and it may outlive the folder."""
        with suppress(OSError):
            file = os.open(os.path.join(self.folder, name), os.O_WRONLY | os.O_CREAT)
            os.write(file, os.fsencode(text))
            os.close(file)

    def read(self, name: str) -> str | None:
        with suppress(FileNotFoundError), open(os.path.join(self.folder, name), "rb") as file:
            return os.fsdecode(file.read())
        return None

    def write_row(self, name: str, kind: Any, count: int, seconds: float) -> None:
        self.write(f"{name}.row", f"[{json.dumps(kind)}, {count:20}, {seconds:20.9f}]")

    def rows(self) -> Iterator[Any]:
        for name in os.listdir(self.folder):
            if name.endswith(".row") and (text := self.read(name)):
                yield json.loads(text)
