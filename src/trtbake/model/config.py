"""Typed values out of a config.json, or out of one of its objects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from trtbake.model.snapshot import BadModel

Config = Mapping[str, Any]
Item = TypeVar("Item", int, str)
# Products of a few such numbers still fit a float.
LARGEST_NUMBER = 2**63


@dataclass(frozen=True)
class Section:
    values: Config
    # What leads to it in the file, such as `text_config.`.
    path: str = ""

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key, default)

    def bad(self, key: str, wanted: str) -> BadModel:
        reason = f"config.json needs `{self.path}{key}` to be {wanted}"
        return BadModel(reason, "Restore the model's original config.json.")

    def number(self, *keys: str, default: int | None = None, least: int = 1) -> int:
        """By the first of the spellings that is there."""
        key = next((key for key in keys if self.get(key) is not None), keys[0])
        if (value := self.get(key)) is None and default is not None:
            return default
        if type(value) is not int or not least <= value < LARGEST_NUMBER:
            raise self.bad(key, "a positive whole number" if least else "a whole number")
        return value

    def count(self, key: str) -> int:
        """Of something that a model may lack."""
        return self.number(key, default=0, least=0)

    def text(self, key: str) -> str | None:
        if not isinstance(value := self.get(key), str | None):
            raise self.bad(key, "a string")
        return value

    def listed(self, key: str, kind: type[Item]) -> list[Item] | None:
        value: list[Item] | None = self.get(key)
        if value is not None and not (isinstance(value, list) and all(type(item) is kind for item in value)):
            raise self.bad(key, f"a list of {'strings' if kind is str else 'whole numbers'}")
        return value

    def mapping(self, key: str) -> dict[str, Any]:
        if not isinstance(value := self.get(key) or {}, dict):
            raise self.bad(key, "an object")
        return value

    def inner(self, key: str) -> "Section":
        return Section(self.mapping(key), f"{self.path}{key}.")

    def with_defaults(self, defaults: Config) -> "Section":
        """As in transformers, a key that is stated as null has no default."""
        return Section({**defaults, **self.values}, self.path)

    def changed(self, changes: Config) -> "Section":
        return Section({**self.values, **changes}, self.path)
