"""The log of our own processes, on standard error."""

import json
import logging
import re
from datetime import UTC, datetime
from typing import Any

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("text", "json")
PLAIN_VALUE = re.compile(r"[\w./:-]+")


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """Those given as `extra={"fields": ...}`."""
    return getattr(record, "fields", {})


def _word(value: object) -> str:
    return text if PLAIN_VALUE.fullmatch(text := str(value)) else json.dumps(text)


class TextFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Triton's lines state their own level.
        is_plain = record.levelno <= logging.INFO or record.name == "triton"
        fields = "".join(f" {name}={_word(value)}" for name, value in _fields(record).items())
        return ("" if is_plain else f"{record.levelname.lower()}: ") + super().format(record) + fields


class JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": time, "level": record.levelname.lower(), "source": record.name}
        return json.dumps({**fields, "message": super().format(record), **_fields(record)})


def configure(level: str, form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormat() if form == "json" else TextFormat())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    # Triton is told the level itself, and what it then prints is passed on.
    logging.getLogger("triton").setLevel(logging.DEBUG)
