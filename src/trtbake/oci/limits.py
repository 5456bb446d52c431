"""How large a layer may be."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

GB, MIB, GIB = 10**9, 2**20, 2**30
# Proxies and storage drivers fail above this even where a registry publishes no limit.
USUAL_LAYER_BYTES = 10 * GB
# From each registry's own documentation. Quay's is the default of its MAXIMUM_LAYER_SIZE.
LAYER_BYTES = {
    "ghcr.io": 10 * GB,
    "public.ecr.aws": 10_000 * MIB,
    "*.dkr.ecr.*.amazonaws.com*": 52_000 * MIB,
    "*.azurecr.io": 200 * GIB,
    "quay.io": 20 * GB,
}
# Docker's classic store takes no deeper image.
MOST_LAYERS = 125


@dataclass(frozen=True)
class Limit:
    size: int
    # Whose limit it is, for messages.
    origin: str


def layer_limit(host: str | None, chosen: int | None = None) -> Limit:
    if chosen is not None:
        return Limit(int(chosen), "max_layer_size")
    for pattern, size in LAYER_BYTES.items():
        if host and fnmatchcase(host, pattern):
            return Limit(size, f"the limit of {host}")
    return Limit(USUAL_LAYER_BYTES, "the limit that is assumed for an unknown registry")
