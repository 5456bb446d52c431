"""The TRTBAKE_* variables of a running image. Others with that prefix, as Kubernetes makes them, are left alone."""

import math
import os
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtbake_server import log
from trtbake_server.checks import CHECK_NAMES
from trtbake_server.failure import Exit, Failure

PREFIX = "TRTBAKE_"
# What a stop may take beyond the drain, for Triton to unload and end.
STOP_MARGIN_SECONDS = 15


@dataclass(frozen=True, kw_only=True)
class Settings:
    host: str = "0.0.0.0"
    http_port: int = 8000
    grpc_port: int = 8001
    metrics_port: int = 8002
    openai_port: int = 9000
    drain_seconds: int = 30
    load_timeout_seconds: int = 1800
    kv_cache_fraction: float | None = None
    log_level: str = "info"
    log_format: str = "text"
    workers: int | None = None
    max_queue: int = 1024
    max_body_bytes: int = 4 << 20
    read_timeout_seconds: int = 30
    stall_seconds: int | None = None
    default_max_tokens: int | None = None
    reasoning: str | None = None
    cors_origins: Sequence[str] = ()
    management_api: bool = False
    skip_checks: Sequence[str] = ()
    strict_checks: bool = False
    api_key: str | None = field(default=None, repr=False)

    @property
    def ports(self) -> dict[str, int]:
        return {
            "http": self.http_port,
            "grpc": self.grpc_port,
            "metrics": self.metrics_port,
            "openai": self.openai_port,
        }

    @property
    def own_address(self) -> str:
        """Where a process beside the server reaches it."""
        return "127.0.0.1" if self.host == "0.0.0.0" else self.host


@dataclass(frozen=True)
class Kind:
    description: str
    convert: Callable[[str], Any]
    allows: Callable[[Any], bool] = lambda value: True


def _whole_number(least: int, most: float = math.inf) -> Kind:
    span = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
    return Kind(f"a whole number {span}", int, lambda value: least <= value <= most)


def _one_of(options: Sequence[str]) -> Kind:
    return Kind(f"one of {', '.join(options)}", str.lower, options.__contains__)


def _origins(text: str) -> list[str]:
    """As a browser writes them: in lower case, and without a last slash or the scheme's own port."""
    origins = [origin.rstrip("/") for origin in text.lower().replace(",", " ").split()]
    return [origin.removesuffix(":443" if origin.startswith("https:") else ":80") for origin in origins]


ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+")
PORT = _whole_number(1, 65535)
SWITCH = Kind("1 or 0", lambda text: {"1": True, "true": True, "0": False, "false": False}[text.lower()])
KINDS = {
    "host": Kind("an IPv4 address or name of this machine, such as 0.0.0.0", socket.gethostbyname),
    **dict.fromkeys(("http_port", "grpc_port", "metrics_port", "openai_port"), PORT),
    "drain_seconds": _whole_number(0, 86400),
    "load_timeout_seconds": _whole_number(1),
    "kv_cache_fraction": Kind("a number above 0 and below 1, such as 0.8", float, lambda value: 0 < value < 1),
    "log_level": _one_of(log.LEVELS),
    "log_format": _one_of(log.FORMATS),
    "workers": _whole_number(1, 64),
    "max_queue": _whole_number(0),
    "max_body_bytes": _whole_number(1024),
    "default_max_tokens": _whole_number(1, 2**31 - 1),
    "read_timeout_seconds": _whole_number(1, 86400),
    "stall_seconds": _whole_number(0, 86400),
    "reasoning": _one_of(("separate", "inline")),
    "cors_origins": Kind(
        "`*`, or origins such as https://chat.example.com, without a path and joined by commas",
        _origins,
        lambda origins: bool(origins) and all(map(ORIGIN.fullmatch, origins)),
    ),
    "management_api": SWITCH,
    "skip_checks": Kind(
        f"`all`, or some of {', '.join(CHECK_NAMES)}, joined by commas",
        lambda text: [name.strip() for name in text.lower().split(",")],
        lambda names: {*names} <= {"all", *CHECK_NAMES},
    ),
    "strict_checks": SWITCH,
}


def read_api_key(environment: Mapping[str, str]) -> str | None:
    direct, file = environment.get(f"{PREFIX}API_KEY"), environment.get(f"{PREFIX}API_KEY_FILE")
    if direct and file:
        raise Failure(Exit.BAD_SETTING, f"{PREFIX}API_KEY and {PREFIX}API_KEY_FILE are both set.", "Unset one.")
    if direct is None and file is None:
        return None
    try:
        key = (Path(file).read_text(errors="replace") if file else direct or "").strip()
    except OSError as error:
        # The path is not shown, in case it is the key itself in the wrong variable.
        reason = f"the file in {PREFIX}API_KEY_FILE can't be read: {error.strerror}."
        raise Failure(Exit.BAD_SETTING, reason, f"Mount it so that user {os.getuid()} can read it.") from None
    # An empty key is most often a secret that didn't arrive, and must not open the server.
    if not key or not (key.isascii() and key.isprintable()):
        reason = f"the API key is {'not one line of printable ASCII' if key else 'empty'}."
        fix = f"Give a key such as `openssl rand -hex 32` prints, or unset {PREFIX}API_KEY and {PREFIX}API_KEY_FILE."
        raise Failure(Exit.BAD_SETTING, reason, fix)
    return key


def wants_spans(environment: Mapping[str, str]) -> bool:
    """OpenTelemetry would send to localhost by default, so some variable must ask for it."""
    if environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    if exporters := environment.get("OTEL_TRACES_EXPORTER", "").strip():
        return "otlp" in exporters.lower()
    return bool(environment.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or environment.get("OTEL_EXPORTER_OTLP_ENDPOINT"))


def read_settings(environment: Mapping[str, str]) -> Settings:
    values, problems = {}, []
    for name, kind in KINDS.items():
        text = environment.get(variable := f"{PREFIX}{name.upper()}", "").strip()
        # A Service named trtbake-http makes Kubernetes set TRTBAKE_HTTP_PORT=tcp://...
        if not text or (kind is PORT and "://" in text):
            continue
        try:
            values[name] = kind.convert(text)
            is_valid = kind.allows(values[name])
        except (ValueError, KeyError, OSError):
            is_valid = False
        if not is_valid:
            problems.append(f"{variable} is `{text}`, but must be {kind.description}.")
    if problems:
        raise Failure(Exit.BAD_SETTING, "\n".join(problems), "Correct the value, or unset it for the default.")
    return Settings(**values, api_key=read_api_key(environment))
