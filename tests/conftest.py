from contextlib import ExitStack
from pathlib import Path

import pytest

from lab import tools
from lab.hub import running_hub
from lab.project import Project
from lab.sharing import Run, shared_run

RUN = pytest.StashKey[Run]()
# A worker takes a whole file at a time. These take longest, so they go first and the short ones fill the end.
LONGEST_FILES = (
    "test_shapes.py",
    "test_pytorch.py",
    "test_compile.py",
    "test_merging.py",
    "test_pytorch_features.py",
    "test_ssh.py",
    "test_podman.py",
    "test_report.py",
    "test_first_run.py",
    "test_dockerfiles.py",
    "test_rebuilding.py",
    "test_adapter_layers.py",
    "test_upgrading.py",
    "test_clients.py",
    "test_split_image.py",
    "test_verify.py",
    "test_last_release.py",
    "test_pushed_image.py",
    "test_without_docker.py",
    "test_endings.py",
    "test_running.py",
    "test_hosted.py",
    "test_docker_setups.py",
    "test_faults.py",
    "test_bench.py",
)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --slow, -k or -m, or when its file is named")
    config.addinivalue_line("markers", "on_daemon(fixture): the daemon behind the `docker` and `project` fixtures")
    if hasattr(config, "workerinput"):
        config.stash[RUN] = Run(Path(config.workerinput["run"]))
    else:
        config.add_cleanup((stack := ExitStack()).close)
        config.stash[RUN] = stack.enter_context(shared_run())


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["run"] = str(node.config.stash[RUN].folder)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not (config.option.slow or config.option.keyword or config.option.markexpr):
        named = {(config.invocation_params.dir / word.partition("::")[0]).resolve() for word in config.args}
        slow = {item for item in items if item.get_closest_marker("slow") and item.path.resolve() not in named}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


@pytest.fixture(scope="session")
def shared(pytestconfig):
    return pytestconfig.stash[RUN]


@pytest.fixture(scope="session")
def reference():
    return tools.reference_dir()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, for this process and its children."""
    monkeypatch.setenv("TRTBAKE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def project(tmp_path, cache):
    (tmp_path / "project").mkdir()
    return Project(tmp_path / "project")


@pytest.fixture
def hub(project, tmp_path):
    """A Hub of the test's own, which the project uses with an empty download cache and no token."""
    with running_hub() as server:
        home = tmp_path / "hub-home"
        project.environment |= {"HF_ENDPOINT": server.url, "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
        project.environment["HF_TOKEN"] = ""
        yield server
