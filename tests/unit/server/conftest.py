import pytest

from lab.conversing import TEMPLATE
from lab.tiny_model import tiny_model
from unit.server.answers import GPU_INPUTS, with_template
from unit.server.rig import gateway


@pytest.fixture
def folder(tmp_path):
    """A tokenizer with one token for each byte, BOS 256 and EOS 257."""
    return tiny_model(tmp_path / "model", weights=False)


@pytest.fixture
def api(folder):
    with gateway(folder) as running:
        yield running


@pytest.fixture(scope="module")
def running_thinker(tmp_path_factory):
    """One gateway for a whole module, in front of a GPU image of a model that thinks and calls tools."""
    folder = with_template(tiny_model(tmp_path_factory.mktemp("model"), weights=False), TEMPLATE)
    with gateway(folder, inputs=GPU_INPUTS) as api:
        yield api


@pytest.fixture
def thinker(running_thinker):
    running_thinker.triton.requests.clear()
    running_thinker.will_say("Hello")
    return running_thinker
