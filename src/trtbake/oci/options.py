"""Values of options, apart from the packer so that `--help` does not import it."""

from enum import StrEnum

USUAL_PARALLEL = 4


class Compression(StrEnum):
    NONE = "none"
    ZSTD = "zstd"


class Assembler(StrEnum):
    DOCKER = "docker"
    DIRECT = "direct"
