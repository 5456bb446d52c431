"""Typed values out of a config.json, or out of one of its objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from trtbake.model.snapshot import BadModel

Config = Mapping[str, Any]
Item = TypeVar("Item", int, str)
# Products of a few such numbers still fit a float.
LARGEST_NUMBER = 2**63


@dataclass(frozen=True)
class Section:
    stated: Config
    # What transformers takes for the keys that are left out.
    defaults: Config = field(default_factory=dict)
    path: str = ""

    def get(self, key: str, default: Any = None) -> Any:
        return self.stated.get(key, self.defaults.get(key, default))

    def bad(self, key: str, wanted: str) -> BadModel:
        reason = f"config.json needs `{self.path}{key}` to be {wanted}"
        return BadModel(reason, "Restore the model's original config.json.")

    def number(self, *keys: str, default: int | None = None, least: int = 1) -> int:
        """By the first of the spellings that is there."""
        found = ((key, source[key]) for source in (self.stated, self.defaults) for key in keys if key in source)
        key, value = next((pair for pair in found if pair[1] is not None), (keys[0], None))
        if value is None and default is not None:
            return default
        if type(value) is not int or not least <= value < LARGEST_NUMBER:
            raise self.bad(key, "a positive whole number" if least else "a whole number")
        return value

    def count(self, *keys: str) -> int:
        """Of something that a model may lack."""
        return self.number(*keys, default=0, least=0)

    def text(self, key: str) -> str | None:
        if not isinstance(value := self.get(key), str | None):
            raise self.bad(key, "a string")
        return value

    def items(self, key: str, kind: type[Item]) -> list[Item] | None:
        value = self.get(key)
        if value is not None and not (isinstance(value, list) and all(type(item) is kind for item in value)):
            raise self.bad(key, f"a list of {'strings' if kind is str else 'whole numbers'}")
        return value

    def mapping(self, key: str) -> dict[str, Any]:
        if not isinstance(value := self.stated.get(key) or {}, dict):
            raise self.bad(key, "an object")
        return value

    def inner(self, key: str, defaults: Config | None = None) -> "Section":
        return Section(self.mapping(key), defaults or {}, f"{self.path}{key}.")
