"""The image configuration that the Dockerfile's last stage would give."""

from collections.abc import Mapping, Sequence
from typing import Any

from trtbake.image import description
from trtbake.oci.image import Image
from trtbake_server.manifest import ROOT

# A real time would change the digest with every packing. The provenance has it instead.
CREATED = "1970-01-01T00:00:00Z"
NANOSECONDS = 10**9
# Docker's builder sets this where a base has no PATH.
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def image_config(base: Image, labels: Mapping[str, str], added: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """`added` has the bundle's part and the diff id of each new layer."""
    inherited = base.config.get("config") or {}
    environment = base.environment
    environment.setdefault("PATH", USUAL_PATH)
    health = description.HEALTH
    settings: dict[str, Any] = {name: value for name, value in inherited.items() if name not in ("Cmd", "OnBuild")} | {
        "Env": [f"{name}={value}" for name, value in (environment | description.environment(labels)).items()],
        "Labels": {**base.labels, **labels},
        "User": description.USER,
        "ExposedPorts": (inherited.get("ExposedPorts") or {}) | {f"{p}/tcp": {} for p in description.PORTS.values()},
        "Volumes": (inherited.get("Volumes") or {}) | {description.VOLUME: {}},
        "Entrypoint": list(description.ENTRYPOINT),
        "Healthcheck": {
            "Test": ["CMD", *health.command],
            "Interval": health.interval * NANOSECONDS,
            "Timeout": health.timeout * NANOSECONDS,
            "StartPeriod": health.start_period * NANOSECONDS,
            "Retries": health.retries,
        },
    }
    # Tools pair the history with the layers, so a base that has none gets blank entries.
    history = base.config.get("history") or [{"created": CREATED} for _ in base.layers]
    return {
        **{key: base.config[key] for key in ("architecture", "os", "variant") if key in base.config},
        "created": CREATED,
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [*base.config["rootfs"]["diff_ids"], *(diff for _, diff in added)]},
        "history": [*history, *({"created": CREATED, "created_by": f"COPY {p} {ROOT}/{p}"} for p, _ in added)],
    }
