"""The daemons, the registry and the main images. A run has one of each, made when a test first needs it."""

import os
from functools import partial

import pytest

from lab.daemon import docker_daemon
from lab.project import DIRECTLY, SMOLLM2, Project
from lab.python_base import load_python_base
from lab.registry import temporary_registry
from lab.warm_cache import warm_cache
from standin import gpu
from standin.image import build_standin
from trtbake.toolchains.cpu import apt_base


@pytest.fixture(scope="session")
def current_docker(shared):
    return shared.keep("current-docker", partial(docker_daemon, current=True)).client(f"worker-{os.getpid()}")


@pytest.fixture(scope="session")
def old_docker(shared):
    return shared.keep("old-docker", partial(docker_daemon, current=False)).client(f"worker-{os.getpid()}")


@pytest.fixture
def docker(request):
    """The current daemon, or the one that `on_daemon` names. `--gpus` gives one stand-in H100 by default."""
    marker = request.node.get_closest_marker("on_daemon")
    yield (daemon := request.getfixturevalue(marker.args[0] if marker else "current_docker"))
    daemon.attach_gpus(gpu.H100)


@pytest.fixture(scope="session")
def registry(shared):
    return shared.keep("registry", temporary_registry)


@pytest.fixture(scope="session")
def standin_in(shared):
    """Gives a daemon the stand-in base image of a release, and returns its name."""

    def loaded(daemon, release="25.08", *, with_torch=False):
        if release != "25.08":
            loaded(daemon)  # The releases share their large layer, which two workers would otherwise both load.
        key = f"standin-{release}-{with_torch}-{daemon.folder.parent.name}"
        return shared.once(key, partial(build_standin, daemon, release, with_torch=with_torch))

    return loaded


@pytest.fixture(scope="session")
def standin(standin_in, current_docker):
    return partial(standin_in, current_docker)


@pytest.fixture(scope="session")
def pushed_standin(shared, current_docker, standin, registry):
    """The same in the registry, where it has a digest to lock and layers that a push can borrow."""

    def pushed(release="25.08", *, with_torch=False):
        local = standin(release, with_torch=with_torch)
        name = f"{registry}/nvidia/tritonserver:{(tag := local.rpartition(':')[2])}"
        current_docker("tag", local, name)
        shared.once(f"pushed-standin-{tag}", partial(current_docker, "push", name))
        return name

    return pushed


@pytest.fixture(scope="session")
def apt_image(shared, current_docker):
    """The CPU base that is only in Docker's store. Once it is there, a build asks no public registry for one."""
    shared.once("apt-image", lambda: current_docker("tag", load_python_base(current_docker), apt_base.NAME))
    return apt_base.NAME


@pytest.fixture(scope="session")
def shared_cache(shared):
    """One cache for all tests that don't need an empty one."""
    return shared.keep("cache", warm_cache)


@pytest.fixture(scope="session")
def new_project(tmp_path_factory, current_docker, shared_cache):
    def new(daemon=current_docker):
        return Project(tmp_path_factory.mktemp("project"), {**daemon.environment, "TRTBAKE_CACHE": str(shared_cache)})

    return new


@pytest.fixture
def project(new_project, docker):
    return new_project(docker)


@pytest.fixture(scope="session")
def cpu_image(shared, new_project, apt_image):
    project = new_project().write({"smollm2-cpu": {"source": SMOLLM2, "gpu": "cpu"}})
    return shared.once("cpu-image", partial(project.build, "smollm2-cpu", DIRECTLY))


@pytest.fixture(scope="session")
def standin_image(shared, new_project, standin, current_docker):
    """SmolLM2 for an H100, on the stand-in base."""
    entry = {"source": SMOLLM2, "gpu": "h100", "base_image": standin(), "max_batch_size": 16, "max_seq_len": 1024}
    project = new_project().write({"smollm2-standin": entry})
    current_docker.attach_gpus(gpu.H100)
    return shared.once("standin-image", partial(project.build, "smollm2-standin", DIRECTLY))


@pytest.fixture(scope="session")
def pytorch_image(shared, new_project, pushed_standin, registry, current_docker):
    """Gives SmolLM2 on the PyTorch backend for so many H100s, verified, pushed and pulled. It attaches those GPUs."""

    def build(gpus):
        entry = {"source": SMOLLM2, "backend": "pytorch", "gpu": "h100", "base_image": pushed_standin("26.07")}
        # Its three KV heads allow no tensor parallelism on two. A prompt of the full length takes several steps.
        entry |= {"pipeline_parallel": gpus, "max_batch_size": 16, "max_seq_len": 1024, "max_num_tokens": 256}
        project = new_project().write({"smollm2": entry}, registry=f"{registry}/pytorch-{gpus}")
        current_docker("pull", reference := project.build("smollm2", "--push"))
        return reference

    def image(gpus=1):
        current_docker.attach_gpus(*[gpu.H100] * gpus)
        return shared.once(f"pytorch-image-{gpus}", partial(build, gpus))

    return image
