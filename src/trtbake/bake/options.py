"""The values of `--executor`, apart from the executors so that `--help` imports none of them."""

from enum import StrEnum


class ExecutorName(StrEnum):
    DOCKER = "docker"
    BUILDKIT = "buildkit"
    LOCAL = "local"


class BuildExecutorName(StrEnum):
    """Only `build` can hand its work to a cluster: the other commands need the result on this machine."""

    DOCKER = ExecutorName.DOCKER
    BUILDKIT = ExecutorName.BUILDKIT
    LOCAL = ExecutorName.LOCAL
    KUBERNETES = "kubernetes"
