"""Login files as Docker, Podman, Kubernetes and people write them."""

import base64
import json
import os

import pytest

from trtbake.errors import TrtbakeError
from trtbake.oci.logins import login_for

HOST = "registry.example"
DOCKERS, RUNTIME, LASTING = ".docker/config.json", "run/containers/auth.json", ".config/containers/auth.json"


def auth(user, password="pass:word"):
    return {"auth": base64.b64encode(f"{user}:{password}".encode()).decode()}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file in an empty home folder."""
    for name in ("DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))

    def write(name, content):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return file

    return write


def user_for(repository="team/model", host=HOST):
    return (login := login_for(host, repository)) and login.user


@pytest.mark.parametrize(
    "config",
    [
        {"auths": {HOST: {"username": "me", "password": "pass:word"}}},
        {"auths": {HOST: {"Username": "me", "Password": "pass:word", "auth": "", "email": None}}},
        {"auths": {HOST: {**auth("me"), "identitytoken": ""}}},
        {"auths": {HOST: {**auth("me"), "username": "_", "password": "_"}}},
        {"auths": {"other.example": {"auth": ""}, "b.example": None, "c.example": {"auth": "?"}, HOST: auth("me")}},
        {"auths": {HOST: {}, f"https://{HOST}/v2/": auth("me")}},
        {"auths": {f"http://{HOST}": auth("old"), HOST: auth("me")}, "credsStore": "", "credHelpers": None},
        {"auths": {f"{HOST}/elsewhere": auth("me")}},
        {HOST: auth("me")},
        json.dumps({"auths": {HOST: auth("me")}}, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_each_valid_form_of_an_entry_is_read(write, config):
    write(DOCKERS, config)
    login = login_for(HOST, "team/model")
    assert (login.kind, login.user, login.secret) == ("password", "me", "pass:word")
    assert "pass:word" not in repr(login)


@pytest.mark.parametrize("kind", ["identitytoken", "registrytoken"])
def test_a_token_comes_before_the_name_beside_it(write, kind):
    write(DOCKERS, {"auths": {HOST: {**auth("00000000", ""), kind: "token"}}})
    login = login_for(HOST, "model")
    assert (login.kind, login.secret) == (kind, "token")


def test_an_entry_needs_no_padding(write):
    write(DOCKERS, {"auths": {HOST: {"auth": "bWU6cA"}}})
    assert login_for(HOST, "model").secret == "p"


def test_files_are_asked_in_order_until_one_has_the_host(write, monkeypatch):
    names = ["named.json", DOCKERS, RUNTIME, LASTING]
    files = [write(name, {"auths": {HOST: auth(name)}}) for name in names]
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(files[0]))
    for name in names:
        assert user_for() == name
        write(name, {"auths": {"other.example": auth("other")}})
    assert user_for() is None
    monkeypatch.setenv("XDG_CONFIG_HOME", str(write("moved/containers/auth.json", {HOST: auth("me")}).parents[1]))
    assert user_for() == "me"


def test_the_longest_namespace_wins_and_another_is_never_used(write):
    keys = [f"{HOST}/team", f"{HOST}/team/model", f"{HOST}/te"]
    write(RUNTIME, {"auths": {key: auth(key) for key in keys}})
    assert [user_for(path) for path in ("team/model2", "team/model", "teams/model")] == [*keys[:2], None]
    write(RUNTIME, {"auths": {key: auth(key) for key in (HOST, *keys)}})
    assert [user_for(path) for path in ("team/a/b", "teams/model")] == [keys[0], HOST]


@pytest.mark.parametrize("key", ["docker.io", "docker.io/team", "https://index.docker.io/v1/", "registry-1.docker.io"])
def test_docker_hub_has_several_names(write, key):
    write(RUNTIME, {"auths": {key: auth("me")}})
    assert user_for(host="docker.io") == user_for(host="index.docker.io") == "me"


def test_a_helper_answers_for_its_host_and_a_missing_one_hides_no_other_login(write, tmp_path, monkeypatch):
    script = b"""#!/bin/sh\necho "{\\"Username\\": \\"$(cat)\\", \\"Secret\\": \\"s\\"}"\n"""
    write("docker-credential-echo", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    write(DOCKERS, {"credsStore": "absent"})
    write(RUNTIME, {"credHelpers": {HOST: "echo", "docker.io": "echo"}})
    assert (user_for(), user_for(host="docker.io")) == (HOST, "https://index.docker.io/v1/")
    with pytest.raises(TrtbakeError, match="docker-credential-absent not installed"):
        user_for(host="other.example")


@pytest.mark.parametrize(("content", "warnings"), [(b"", 0), (b"null", 0), (b'{"auths": {"sesame', 1)])
def test_an_empty_or_broken_file_is_passed_over(write, capsys, content, warnings):
    file = write(DOCKERS, content)
    write(RUNTIME, {"auths": {HOST: auth("me")}})
    assert user_for() == user_for() == "me"
    assert capsys.readouterr().err == f"warning: no login is taken from {file}: it is not valid JSON\n" * warnings


@pytest.mark.parametrize("value", ["sésame", "c2VzYW1l", 7])
def test_a_malformed_entry_is_named_and_not_shown(write, value):
    file = write(RUNTIME, {"auths": {HOST: {"auth": value}}})
    with pytest.raises(TrtbakeError, match=f"{file} can't be read: .* malformed\n  Run `podman login {HOST}`"):
        user_for()
