"""The registry client against a real registry, through a proxy that misbehaves."""

import http.client
import json
import os
import time
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest

from integration.shipping import proxy as faults
from integration.shipping.guarded import IDENTITY_TOKEN, PASSWORD, USER
from integration.shipping.proxy import UPLOAD, proxying
from lab.services import free_port
from trtbake.errors import TrtbakeError
from trtbake.image.attachments import Kind, attach, attached
from trtbake.image.pack import layer
from trtbake.oci import formats, retries
from trtbake.oci.location import resolve_digest
from trtbake.oci.options import Compression
from trtbake.oci.repository import Repository
from unit.shipping.samples import MB, packed, sample_bundle

pytestmark = pytest.mark.usefixtures("short_pauses")


def push(name, packer):
    repository = Repository(name, write=True)
    repository.put_manifest(packer.send(repository), "latest")
    return packer.manifest


def assert_whole(name, document):
    repository = Repository(name)
    assert repository.manifest("latest") == document
    assert [len(repository.read(blob)) for blob in document.blobs] == [blob.size for blob in document.blobs]


@pytest.mark.parametrize("compression", Compression)
def test_each_blob_goes_in_one_request_and_only_once(guarded, name, bundle, base, either_upload, compression):
    document = push(name, packed(bundle, base, compression=compression))
    with_bytes = [request for request in guarded.proxy.matching(UPLOAD) if request.body_bytes]
    assert sorted(request.body_bytes for request in with_bytes) == sorted(blob.size for blob in document.blobs)
    guarded.proxy.reset()
    assert push(name, packed(bundle, base, compression=compression)) == document
    assert not guarded.proxy.matching(UPLOAD)
    assert_whole(name, document)


@pytest.mark.parametrize(
    "action",
    [faults.drop, faults.status(429), faults.status(503), faults.lose_the_answer],
    ids=["dropped", "429", "503", "answer lost"],
)
def test_a_fault_at_each_kind_of_request_is_outlived(guarded, name, bundle, base, either_upload, action):
    kinds = ("GET /token", "HEAD ", "POST ", "PUT .*/blobs/", "PUT .*/manifests/sha256", "PUT .*/manifests/latest")
    injected = [guarded.proxy.inject(UPLOAD, action, times=2, larger_than=MB)]
    injected += [guarded.proxy.inject(kind, action) for kind in kinds]
    assert_whole(name, push(name, packed(bundle, base)))
    assert not any(fault.times for fault in injected)


def test_the_pause_that_a_registry_asks_for_is_kept(guarded, name, bundle, base, monkeypatch):
    pauses = []
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=pauses.append))
    guarded.proxy.inject("POST ", faults.status(429, Retry_After="7"))
    push(name, packed(bundle, base))
    assert pauses == [7]


def test_a_restart_in_mid_push_is_outlived(guarded, name, bundle, base, either_upload):
    def restart(handler):
        guarded.stop()
        guarded.start()
        return True

    fault = guarded.proxy.inject(UPLOAD, restart, skip=1, larger_than=MB)
    assert_whole(name, push(name, packed(bundle, base)))
    assert not fault.times


def test_a_registry_that_has_answered_is_waited_for(registry, monkeypatch):
    port = free_port()
    with ExitStack() as first, ExitStack() as second:
        serving = partial(proxying, lambda: http.client.HTTPConnection(registry), port=port)
        target = Repository(f"{first.enter_context(serving()).address}/waited", write=True)
        target.check_writable()
        first.close()
        target.connection.session.close()
        comebacks = [lambda: second.enter_context(serving()), lambda: None]
        monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=lambda seconds: comebacks.pop()()))
        assert target.has_blob(target.write("text/plain", b"after the restart"))
    assert not comebacks


def test_a_push_that_gives_up_keeps_the_tag_and_the_next_sends_the_rest(guarded, name, bundle, base, tmp_path):
    old, newer = push(name, packed(bundle, base)), sample_bundle(tmp_path / "newer", seed=1)
    guarded.proxy.reset()
    guarded.proxy.inject(UPLOAD, faults.status(500), skip=2, times=-1, larger_than=MB)
    with pytest.raises(TrtbakeError, match="after 9 attempts"):
        push(name, packed(newer, base, parallel=1))
    assert_whole(name, old)
    arrived = set(guarded.proxy.uploaded)
    guarded.proxy.reset()
    new = push(name, packed(newer, base))
    lacking = {blob.digest for blob in new.blobs} - {blob.digest for blob in old.blobs} - arrived
    assert len(arrived) == 2
    assert sorted(guarded.proxy.uploaded) == sorted(lacking)


def test_a_token_that_expires_in_mid_push_is_renewed(guarded, name, bundle, base, either_upload):
    def expire(handler):
        handler.headers.replace_header("Authorization", expired)
        return True

    guarded.expired_tokens = 1
    assert Repository(name).manifest("latest") is None
    expired = next(
        r.headers["Authorization"] for r in guarded.proxy.seen if r.status == 401 and "Authorization" in r.headers
    )
    guarded.proxy.inject(UPLOAD, expire, larger_than=MB)
    guarded.proxy.inject("PUT .*/manifests/latest", expire)
    assert_whole(name, push(name, packed(bundle, base)))
    assert [request.status for request in guarded.proxy.matching("PUT .*/manifests/latest")] == [401, 201]


def test_a_token_is_renewed_before_its_time_is_up(guarded, name):
    guarded.token_seconds, repository = 0.2, Repository(name)
    repository.manifest("latest")
    guarded.proxy.reset()
    time.sleep(0.15)
    repository.manifest("latest")
    assert [request.status for request in guarded.proxy.seen] == [200, 404]


def test_a_registry_that_refuses_patch_gets_whole_blobs(guarded, name, bundle, base, monkeypatch):
    monkeypatch.setattr(layer, "OWN_LAYER_BYTES", MB)
    guarded.proxy.inject("PATCH ", faults.status(405), times=-1)
    assert_whole(name, push(name, packed(bundle, base)))
    assert guarded.proxy.matching("PATCH ")


def test_a_layer_limit_is_met_by_splitting_and_named_otherwise(guarded, name, bundle, base, either_upload):
    guarded.proxy.layer_limit = 2 * MB
    with pytest.raises(TrtbakeError, match=r"too large \(5\.0 MB\)\n.*max_layer_size"):
        push(name, packed(bundle, base, limit=10 * MB))
    assert_whole(name, push(name, packed(bundle, base, limit=2 * MB)))


def test_a_blob_that_arrives_damaged_is_refused_by_name(guarded, name, bundle, base, either_upload):
    guarded.proxy.inject(UPLOAD, faults.corrupt, larger_than=MB)
    packer = packed(bundle, base, limit=10 * MB)
    with pytest.raises(TrtbakeError, match="has another digest") as caught:
        push(name, packer)
    assert max(packer.manifest.layers, key=lambda blob: blob.size).digest in str(caught.value)
    assert Repository(name).manifest("latest") is None


def test_a_download_resumes_and_a_damaged_one_is_refused_by_name(guarded, name, bundle, base):
    blob = max(push(name, packed(bundle, base, limit=10 * MB)).layers, key=lambda blob: blob.size)
    (repository := Repository(name)).has_blob(blob)
    guarded.proxy.inject("GET .*/blobs/", faults.cut_the_answer, times=2)
    assert len(repository.read(blob)) == blob.size
    assert [request.status for request in guarded.proxy.matching("GET .*/blobs/")][-2:] == [206, 206]
    guarded.proxy.inject("GET .*/blobs/", faults.corrupt)
    with pytest.raises(TrtbakeError, match=f"{blob.digest} in .* is damaged"):
        repository.read(blob)


def test_a_referrers_api_is_used_where_there_is_one(guarded, name, bundle, base, monkeypatch):
    """The registry has no such API, so the proxy plays it, with a page for each manifest."""
    subject, repository = push(name, packed(bundle, base)).descriptor, Repository(name, write=True)
    guarded.proxy.reset()

    def page(handler):
        number, written = int(handler.path.partition("?n=")[2] or 0), guarded.proxy.matching("PUT .*/manifests/")
        document = Repository(name).manifest(written[number].path.rpartition("/")[2])
        content = formats.OciManifest.of(formats.INDEX, manifests=[document.as_referrer.as_json()]).content
        link = {"Link": f'<?n={number + 1}>; rel="next"'} if written[number + 1 :] else {}
        handler.answer(200, content, {"Content-Type": formats.INDEX, **link})

    monkeypatch.setitem(guarded.proxy.routes, f"/v2/{repository.path}/referrers/{subject.digest}", page)
    for kind in (Kind.SBOM, Kind.REPORT):
        attach(repository, subject, kind, {})
    assert [item.kind for item in attached(repository, subject.digest)] == [Kind.SBOM, Kind.REPORT]
    assert not guarded.proxy.matching("PUT .*/manifests/sha256-")


def test_credentials_do_not_follow_a_redirect(guarded, name, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password something\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    repository = Repository(name, write=True)
    blob = repository.write("text/plain", b"stored elsewhere")
    with proxying(None) as storage:
        storage.routes["/blob"] = lambda handler: handler.answer(200, b"stored elsewhere")
        challenge = {"WWW-Authenticate": f'Bearer realm="http://{storage.address}/token"'}
        storage.routes["/upload"] = lambda handler: handler.answer(401, b"", challenge)
        guarded.proxy.inject("GET .*/blobs/", faults.status(307, Location=f"http://{storage.address}/blob"))
        guarded.proxy.inject("POST ", faults.status(202, Location=f"http://{storage.address}/upload"))
        assert repository.read(blob) == b"stored elsewhere"
        with pytest.raises(TrtbakeError):
            repository.write("text/plain", b"another")
    assert [(request.method, request.headers.get("Authorization")) for request in storage.seen] == [
        ("GET", None),
        ("PUT", None),
    ]


def test_a_credential_helper_and_an_identity_token_log_in(guarded, name, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-test"
    helper.write_text(f"#!/bin/sh\ncat >/dev/null\necho '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    guarded.log_in(tmp_path / "docker", auths={}, credHelpers={guarded.address: "test"})
    Repository(name, write=True).check_writable()
    guarded.log_in(tmp_path / "docker", auths={guarded.address: {"identitytoken": IDENTITY_TOKEN}})
    Repository(name, write=True).check_writable()
    assert {(r.method, r.status) for r in guarded.proxy.matching(r"\w+ /token")} == {("GET", 200), ("POST", 200)}


@pytest.mark.parametrize(
    ("login", "message"),
    [
        ({}, "wants a login to pull team/.*, and there is none: 401.*\n  Run `docker login 127"),
        ({"auth": "bWU6d3Jvbmc="}, "does not let the login of me pull team/.*\n.*docker logout 127"),
    ],
)
def test_a_401_names_the_login(guarded, name, tmp_path, login, message):
    guarded.log_in(tmp_path / "docker", auths={guarded.address: login})
    with pytest.raises(TrtbakeError, match=message):
        resolve_digest(name)


def test_a_private_authority_is_named_in_either_way(guarded, name, tmp_path, monkeypatch):
    (tmp_path / "docker/certs.d" / guarded.address / "ca.crt").unlink()
    with pytest.raises(TrtbakeError, match=r"is not trusted\n.*certs\.d/127.*SSL_CERT_FILE"):
        Repository(name).manifest("latest")
    monkeypatch.setenv("SSL_CERT_FILE", str(guarded.authority))
    assert Repository(name).manifest("latest") is None


def test_a_registry_that_is_not_there_fails_without_retries(capsys):
    with pytest.raises(TrtbakeError, match=r"can't reach 127.*Connection refused"):
        resolve_digest(f"127.0.0.1:{free_port()}/model:1")
    assert "Trying again" not in capsys.readouterr().err


def test_a_first_request_that_is_dropped_is_tried_again(registry):
    with proxying(lambda: http.client.HTTPConnection(registry)) as plain:
        fault = plain.inject("GET /v2/$", faults.drop)
        assert Repository(f"{plain.address}/model").manifest("latest") is None
    assert not fault.times
