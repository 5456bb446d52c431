"""The words that `deploy` takes. Standard library only, as `--help` reads them."""

from enum import StrEnum


class Destination(StrEnum):
    DOCKER = "docker"
    COMPOSE = "compose"
    CLOUD_INIT = "cloud-init"
    KUBERNETES = "kubernetes"
    KSERVE = "kserve"


HOSTS = (Destination.DOCKER, Destination.COMPOSE, Destination.CLOUD_INIT)
CLUSTERS = (Destination.KUBERNETES, Destination.KSERVE)


class Api(StrEnum):
    TRITON = "triton"
    OPENAI = "openai"


class Mode(StrEnum):
    RAW = "raw"
    KNATIVE = "knative"


class ServiceType(StrEnum):
    CLUSTER_IP = "ClusterIP"
    NODE_PORT = "NodePort"
    LOAD_BALANCER = "LoadBalancer"


class Identity(StrEnum):
    AUTO = "auto"
    NONE = "none"
    AWS = "aws"
    AZURE = "azure"
    GCP = "gcp"
