import pytest

from lab.tiny_model import tiny_model
from standin import gpu


@pytest.fixture(scope="session")
def pair_image(shared, new_project, standin, current_docker):
    """Gives a stand-in image of a tiny model for two ranks, and attaches two GPUs."""

    def build():
        project = new_project()
        model = {"source": tiny_model(project.folder / "tiny"), "gpu": "h100", "tensor_parallel": 2}
        # This release has other tensor names than the usual one, and no guided decoding.
        model |= {"triton": "25.01", "base_image": standin("25.01"), "max_batch_size": 16}
        return project.write({"tiny-2": model}).build("tiny-2")

    def image():
        current_docker.attach_gpus(gpu.H100, gpu.H100)
        return shared.once("pair-image", build)

    return image


@pytest.fixture(scope="module", autouse=True)
def one_gpu_afterwards(current_docker):
    yield
    current_docker.attach_gpus(gpu.H100)
