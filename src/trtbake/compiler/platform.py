"""What a base image, or this machine, has installed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Platform:
    name: str
    python: tuple[int, ...]
    machine: str
    glibc: tuple[int, ...]
    shared_libpython: bool
    versions: Mapping[str, str]

    @classmethod
    def from_answer(cls, name: str, answer: Mapping[str, Any]) -> "Platform":
        glibc = tuple(int(part) for part in answer["glibc"].split(".")[:2] if part.isdigit()) or (0, 0)
        python = tuple(answer["python"])
        return cls(name, python, answer["machine"], glibc, answer["shared_libpython"], answer["versions"])

    @property
    def python_text(self) -> str:
        return ".".join(map(str, self.python))

    @property
    def glibc_text(self) -> str:
        return ".".join(map(str, self.glibc))

    @property
    def identity(self) -> list[object]:
        return [self.python, self.machine, self.glibc, self.versions]
