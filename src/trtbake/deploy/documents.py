"""Write data as YAML that every reader takes the same way."""

import io
import re
from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

YamlObject = dict[str, Any]

# kubectl and cloud-init read YAML 1.1, in which these words and forms such as 22:22 are not text.
NOT_TEXT = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
PLAIN = re.compile(r"[A-Za-z/][A-Za-z0-9_./@:=,-]*")


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        style: str | None = '"'
        if PLAIN.fullmatch(text) and text.lower() not in NOT_TEXT:
            style = None
        elif text.endswith("\n") and text[0] not in " \n" and text.replace("\n", "").isprintable():
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Representer.add_representer(str, _Representer.represent_text)


def yaml_text(documents: Iterable[YamlObject]) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.Representer = _Representer
    writer.representer.sort_base_mapping_type_on_output = False
    writer.representer.default_flow_style = False
    writer.indent(sequence=4, offset=2)
    writer.width = 1_000_000
    writer.dump_all(list(documents), text)
    return text.getvalue()
