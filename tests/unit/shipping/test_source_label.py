"""The repository that an image names as its source."""

import subprocess

import pytest

from trtbake.errors import Refused
from trtbake.image.source import SOURCE_VARIABLE, source_url
from trtbake.recipe.catalogue import Recipe
from trtbake.recipe.schema import Settings

URL = "https://github.com/Org/my.models"


@pytest.fixture
def source_of(tmp_path, monkeypatch):
    """Gives the label of a catalogue in a subfolder of a checkout with these remotes."""
    for name in (SOURCE_VARIABLE, "GITHUB_REPOSITORY", "GITHUB_SERVER_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    (tmp_path / "catalogue").mkdir()

    def source_of(registry=None, **remotes):
        for name, url in remotes.items():
            subprocess.run(["git", "init", "-q", tmp_path], check=True)
            subprocess.run(["git", "-C", tmp_path, "remote", "add", name, url], check=True)
        return source_url(Recipe("model", Settings(), tmp_path / "catalogue", registry))

    return source_of


@pytest.mark.parametrize(
    "remote",
    [
        URL,
        f"{URL}.git/",
        f"{URL}.git?access_token=secret",
        "https://x-access-token:secret@github.com/Org/my.models.git",
        "https://me@corp:se@cret@GitHub.com:443/Org/my.models",
        "git@github.com:Org/my.models.git",
        "git@github.com-work:Org/my.models.git",
        "ssh://git@ssh.github.com:443/Org/my.models.git",
    ],
)
def test_each_form_of_a_remote_gives_the_repositorys_page(source_of, remote):
    assert source_of(origin=remote) == URL


@pytest.mark.parametrize(
    "remote", ["/srv/github/org/models", "https://me:secret@git.corp/org/models", "https://github.com.corp/org/models"]
)
def test_another_hosts_remote_is_not_shown(source_of, remote):
    assert source_of(origin=remote) is None


def test_origin_counts_unless_the_registry_belongs_to_another_remote(source_of):
    assert source_of(main=URL, origin="git@github.com:me/fork") == "https://github.com/me/fork"
    assert source_of("ghcr.io/org") == URL


def test_a_workflow_names_its_repository_where_the_checkout_does_not(source_of, monkeypatch):
    assert source_of() is None
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://github.corp")
    monkeypatch.setenv("GITHUB_REPOSITORY", "org/workflows")
    assert source_of() == "https://github.corp/org/workflows"
    assert source_of(origin=URL) == URL
    monkeypatch.setenv("PATH", "")
    assert source_of() == "https://github.corp/org/workflows"


def test_the_variable_replaces_or_removes_the_label_and_may_hold_no_login(source_of, monkeypatch):
    monkeypatch.setenv(SOURCE_VARIABLE, "")
    assert source_of(origin=URL) is None
    monkeypatch.setenv(SOURCE_VARIABLE, "https://git.corp/a/b")
    assert source_of() == "https://git.corp/a/b"
    monkeypatch.setenv(SOURCE_VARIABLE, "https://me:secret@git.corp/a/b")
    with pytest.raises(Refused, match=SOURCE_VARIABLE) as caught:
        source_of()
    assert "secret" not in str(caught.value)


def test_a_rendered_dockerfile_is_the_same_in_any_checkout(project, source_of):
    base = f"registry.invalid/base@sha256:{'1' * 64}"
    project.write({"model": {"source": "org/model", "gpu": "h100", "base_image": base}}).run("render")
    assert source_of(origin=URL) == URL
    project.run("render", "--check", GITHUB_REPOSITORY="org/workflows")
