"""The real registry, behind a proxy that behaves as Harbor, Artifactory, Quay, GHCR, ECR or nvcr.io does."""

import http.client
import json
import os
import subprocess
import time

import pytest

from integration.shipping import proxy as faults
from integration.shipping import quirks
from integration.shipping.guarded import BASIC, IDENTITY_TOKEN, PASSWORD, USER
from integration.shipping.models import PUSH, TINY
from integration.shipping.proxy import UPLOAD, proxying
from integration.shipping.quirks import ALWAYS
from lab.tiny_model import tiny_model
from trtbake.errors import TrtbakeError
from trtbake.image.attachments import Kind, attach, attach_all, attached
from trtbake.image.inspection import inspection
from trtbake.image.lookup import find_image
from trtbake.oci import formats, uploads
from trtbake.oci.folder import Folder
from trtbake.oci.location import Location, resolve_digest
from trtbake.oci.mirror import mirror
from trtbake.oci.repository import Repository
from trtbake.ship.fleet import is_pushed
from trtbake.ship.signing import Signer
from unit.shipping.samples import LABELS, MB, packed

pytestmark = pytest.mark.usefixtures("short_pauses")
IMMUTABLE = "25.08-h100-0123456789ab"
WRONG_LOGIN = {"username": USER, "password": "a wrong password"}


@pytest.fixture
def image(tmp_path, cache):
    """Makes the least image that has trtbake's labels and records, in a folder."""
    (folder := Folder(tmp_path / "images")).check_writable()

    def make(seed=0):
        config = folder.write(formats.CONFIG, formats.encode({"config": {"Labels": LABELS}}))
        layer = folder.write(formats.LAYER, bytes([seed]))
        document = formats.OciManifest.of(formats.MANIFEST, config=config.as_json(), layers=[layer.as_json()])
        folder.put_manifest(document)
        attach_all(folder, document.descriptor, dict.fromkeys((Kind.PROVENANCE, Kind.SBOM, Kind.REPORT), seed))
        return Location(folder, digest=document.digest)

    return make


def push(source, reference):
    return mirror(source, Location.parse(reference, write=True))


def assert_arrived(source, reference):
    found = inspection(find_image(reference))
    assert (found["digest"], len(found["attachments"])) == (source.digest, 3)


@pytest.mark.parametrize("quirk", [quirks.harbor_session, quirks.never_not_found, quirks.quay, quirks.subject_header])
def test_an_image_and_its_records_go_in_and_come_out(guarded, name, image, tmp_path, capsys, quirk):
    quirk(guarded.proxy)
    push(source := image(), f"{name}:{IMMUTABLE}")
    assert_arrived(source, f"{name}:{IMMUTABLE}")
    push(Location.parse(f"{name}:{IMMUTABLE}"), f"oci:{tmp_path}/copy:v1")
    assert_arrived(source, f"oci:{tmp_path}/copy:v1")
    assert not any("Cookie" in request.headers for request in guarded.proxy.seen)
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("logged_in", [True, False])
def test_a_full_quota_is_not_taken_for_a_missing_login(registry, guarded, name, image, logged_in):
    with proxying(lambda: http.client.HTTPConnection(registry)) as plain:
        quirks.harbor_quota(guarded.proxy if logged_in else plain)
        with pytest.raises(TrtbakeError, match=r"403 \(DENIED: adding 5.0 MiB.*\n.*quota raised") as caught:
            push(image(), f"{name if logged_in else f'{plain.address}/full'}:v1")
    assert "login" not in str(caught.value)


@pytest.mark.parametrize(
    ("where", "code", "body", "shown"),
    [
        (
            "GET /v2/team",
            403,
            '{"errors": [{"code": "DENIED", "message": "address banned"}]}',
            "DENIED: address banned",
        ),
        ("GET /v2/team", 401, '{"errors": [{"status": 401, "message": "Token revoked"}]}', "Token revoked"),
        ("GET /v2/team", 412, '{"errors": [{"code": "POLICY", "message": "not signed"}]}', "POLICY: not signed"),
        ("GET /v2/team", 429, '{"errors": [{"code": "TOOMANY", "message": "pull limit"}]}', "TOOMANY: pull limit"),
        ("GET /v2/team", 403, "Blocked by\r\nthe firewall\n", "Blocked by the firewall"),
        ("GET /v2/team", 403, "<html>A page</html>", "Forbidden"),
        ("GET /token", 401, '{"details": "verify your email"}', "verify your email"),
        ("GET /token", 400, '{"error": "invalid_grant", "error_description": "expired"}', "invalid_grant: expired"),
    ],
)
def test_a_refusal_is_given_in_the_registrys_words(guarded, name, where, code, body, shown):
    def refuse(handler):
        return "Authorization" not in handler.headers or handler.answer(code, body.encode())

    guarded.proxy.inject(where, refuse, **ALWAYS)
    with pytest.raises(TrtbakeError) as caught:
        resolve_digest(name)
    assert f"{code} ({shown})" in caught.value.reason


def test_a_registrys_words_are_short_plain_and_without_secrets(guarded, name):
    def echo(handler):
        sent = handler.headers.get("Authorization")
        message = f"{sent} {BASIC} {PASSWORD}\n::error::\x1b[2J\x9b\u202e{'long ' * 10_000}"
        return not sent or quirks.refusal(403, "DENIED", message)(handler)

    guarded.proxy.inject("GET /v2/team", echo, **ALWAYS)
    with pytest.raises(TrtbakeError, match=r"DENIED: Bearer (\[redacted\] ){3}::error::") as caught:
        resolve_digest(name)
    assert caught.value.reason.isprintable()
    assert len(caught.value.reason) < 600


@pytest.mark.parametrize("quirk", [quirks.artifactory, quirks.quay])
def test_an_image_is_missing_only_for_a_login_that_is_accepted(guarded, name, image, tmp_path, capsys, quirk):
    quirk(guarded.proxy)
    assert not is_pushed(Repository(name), IMMUTABLE)
    assert f"so {name}:{IMMUTABLE} is listed" in capsys.readouterr().err
    assert {request.method for request in guarded.proxy.seen} == {"GET"}
    push(image(), f"{name}:{IMMUTABLE}")
    assert is_pushed(Repository(name), IMMUTABLE)
    for login, message in (({}, "wants a login"), (WRONG_LOGIN, f"does not let the login of {USER}")):
        guarded.log_in(tmp_path / "docker", auths={guarded.address: login})
        with pytest.raises(TrtbakeError, match=message):
            is_pushed(Repository(name), IMMUTABLE)


def test_a_registry_that_needs_no_login_may_forbid_what_it_lacks(registry):
    with proxying(lambda: http.client.HTTPConnection(registry)) as plain:
        quirks.artifactory(plain)
        assert not is_pushed(Repository(f"{plain.address}/lacking"), IMMUTABLE)


def test_a_wrong_password_stops_a_push_and_is_sent_once(guarded, name, image, tmp_path):
    guarded.log_in(tmp_path / "docker", auths={guarded.address: WRONG_LOGIN})
    with pytest.raises(TrtbakeError, match=f"does not let the login of {USER} push.*\n.*docker/config.json is stale"):
        push(image(), f"{name}:{IMMUTABLE}")
    assert len(guarded.proxy.matching("GET /token")) == 1


@pytest.mark.parametrize("answer", [403, 412])
def test_a_tag_that_may_not_be_read_stops_no_push_and_an_immutable_one_stays(guarded, name, image, capsys, answer):
    if answer == 412:
        quirks.harbor_policy(guarded.proxy, name)
    else:
        guarded.proxy.inject("GET .*/manifests/", faults.instead_of(200, faults.status(answer)), **ALWAYS)
    first, second = image(), image(seed=1)
    for source in (first, second):
        push(source, f"{name}:latest")
        push(source, f"{name}:{IMMUTABLE}")
    assert "so that immutable tag is left as it is" in capsys.readouterr().err
    assert is_pushed(Repository(name), IMMUTABLE)
    guarded.proxy.reset()
    assert_arrived(first, f"{name}:{IMMUTABLE}")
    assert_arrived(second, f"{name}:latest")


def test_an_upload_that_is_cut_off_goes_again_alone(guarded, name, bundle, base, either_upload):
    cut = quirks.ghcr_time_limit(guarded.proxy, MB, first=3)
    # Still under way when a retry would be due.
    guarded.proxy.inject(UPLOAD, lambda handler: time.sleep(0.3) or True)
    document = packed(bundle, base).send(repository := Repository(name, write=True))
    assert sorted(cut) == sorted(blob.size for blob in document.blobs if blob.size > MB)
    assert all(map(repository.has_blob, document.blobs))


def test_after_a_cut_that_took_minutes_it_goes_before_any_other(guarded, name, bundle, base, monkeypatch):
    monkeypatch.setattr(uploads, "LONG_SECONDS", 0)
    quirks.ghcr_time_limit(guarded.proxy, MB, first=1)
    document = packed(bundle, base, parallel=1).send(Repository(name, write=True))
    cut, again, *_ = (request.path.partition("digest=")[2] for request in guarded.proxy.matching(UPLOAD))
    assert cut == again
    assert sorted(guarded.proxy.uploaded) == sorted(blob.digest for blob in document.blobs)


@pytest.mark.parametrize(("long_seconds", "attempts"), [(0, 2), (300, 9)], ids=["after minutes", "at once"])
def test_one_that_is_cut_off_alone_names_the_limit_and_the_speed(
    guarded, name, bundle, base, either_upload, monkeypatch, long_seconds, attempts
):
    monkeypatch.setattr(uploads, "LONG_SECONDS", long_seconds)
    cut = quirks.ghcr_time_limit(guarded.proxy, 2 * MB, first=attempts)
    with pytest.raises(TrtbakeError, match=rf"after {attempts} attempts.* at [\d.]+ .B/s\n.*`max_layer_size`"):
        packed(bundle, base, limit=10 * MB).send(Repository(name, write=True))
    assert len(cut) == attempts
    packed(bundle, base, limit=2 * MB).send(Repository(name, write=True))


@pytest.mark.parametrize("answer", [(400, "TAG_INVALID"), (412, "PRECONDITION"), (403, "DENIED")])
def test_a_registry_with_immutable_tags_takes_all_records_and_moves_no_tag(guarded, name, image, answer):
    quirks.immutable_tags(guarded.proxy, *answer)
    push(first := image(), f"{name}:latest")
    push(first, f"{name}:latest")
    with pytest.raises(TrtbakeError, match=f"{answer[1]}: The image tag.*\n  Choose another tag"):
        push(image(seed=1), f"{name}:latest")
    with pytest.raises(TrtbakeError, match=r"no referrers API, so let its tags `sha256-\*`"):
        attach(Repository(name, write=True), first.manifest().descriptor, Kind.REPORT, {})
    assert_arrived(first, f"{name}:latest")


@pytest.mark.parametrize(
    ("code", "body"), [(405, b""), (401, b""), (200, b"<html>"), (200, b'{"schemaVersion": 2, "manifests": []}')]
)
def test_a_record_that_the_referrers_api_does_not_list_gets_the_tag(guarded, name, image, code, body):
    push(source := image(), f"{name}:v1")
    quirks.subject_header(guarded.proxy)
    answer = {"Content-Type": formats.INDEX}
    guarded.proxy.inject("GET .*/referrers/", lambda handler: handler.answer(code, body, answer), **ALWAYS)
    attach(Repository(name, write=True), source.manifest().descriptor, Kind.REPORT, {})
    assert len(attached(Repository(name), source.digest)) == 4


def test_the_realm_that_an_expired_token_is_sent_to_is_not_used(guarded, name, image, tmp_path):
    quirks.nvcr(guarded.proxy, uses=8)
    push(source := image(), f"{name}:v1")
    push(Location.parse(f"{name}:v1"), f"oci:{tmp_path}/copy:v1")
    assert_arrived(source, f"oci:{tmp_path}/copy:v1")
    assert any(request.status == 401 and "Authorization" in request.headers for request in guarded.proxy.seen)


def test_a_refused_renewal_is_followed_by_a_request_without_a_token(guarded, name, monkeypatch):
    (repository := Repository(name)).manifest("latest")
    guarded.proxy.reset()
    monkeypatch.setitem(guarded.proxy.routes, "/moved", guarded.grant)
    challenge = f'Bearer realm="https://{guarded.address}/moved",service="guarded"'
    guarded.proxy.inject("GET /v2/", faults.status(401, WWW_Authenticate=challenge), times=2)
    guarded.proxy.inject("GET /token", faults.status(401))
    assert repository.manifest("latest") is None
    assert ["Authorization" in request.headers for request in guarded.proxy.matching("GET /v2/")] == [True, False, True]


@pytest.mark.parametrize("login", [{"auth": BASIC}, {"identitytoken": IDENTITY_TOKEN}], ids=["password", "identity"])
def test_a_token_services_redirect_gets_the_login_only_on_its_own_host(
    registry, guarded, name, tmp_path, monkeypatch, login
):
    guarded.log_in(tmp_path / "docker", auths={guarded.address: login})
    monkeypatch.setitem(guarded.proxy.routes, "/token/", guarded.grant)
    guarded.proxy.inject(r"\w+ /token(\?|$)", faults.status(307, Location="/token/"))
    Repository(name, write=True).check_writable()
    with proxying(lambda: http.client.HTTPConnection(registry)) as plain, proxying(None) as other:
        other.routes["/token"] = lambda handler: handler.answer(200, b'{"token": "anonymous"}')
        plain.routes["/token"] = elsewhere = faults.status(307, Location=f"http://{other.address}/token")
        plain.inject("GET /v2/.", faults.status(401, WWW_Authenticate=f'Bearer realm="http://{plain.address}/token"'))
        guarded.proxy.inject(r"\w+ /token", elsewhere)
        with pytest.raises(TrtbakeError, match="which has no TLS"):
            resolve_digest(name)
        guarded.log_in(tmp_path / "docker", auths={plain.address: login})
        assert Repository(f"{plain.address}/public").manifest("latest") is None
    assert [(request.method, request.headers.get("Authorization")) for request in other.seen] == [("GET", None)]
    assert plain.seen[-1].headers["Authorization"] == "Bearer anonymous"


@pytest.mark.slow
@pytest.mark.parametrize("quirk", [quirks.harbor_session, quirks.artifactory])
def test_cosign_signs_with_podmans_login_for_a_namespace(
    guarded, name, image, image_tools, tmp_path, monkeypatch, quirk
):
    guarded.log_in(tmp_path / "docker", auths={})
    (tmp_path / "auth.json").write_text(json.dumps({"auths": {f"{guarded.address}/team": {"auth": BASIC}}}))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    monkeypatch.setenv("PATH", f"{image_tools}:{os.environ['PATH']}")
    subprocess.run(["cosign", "generate-key-pair"], cwd=tmp_path, check=True)
    quirk(guarded.proxy)
    push(source := image(), f"{name}:v1")
    Signer.find(str(tmp_path / "cosign.key")).sign(Repository(name, write=True), source.digest)
    assert inspection(find_image(f"{name}:v1"))["signatures"] == 1
    check = ["cosign", "verify", "--key=cosign.pub", "--insecure-ignore-tlog", "--new-bundle-format=false"]
    trusting = {"DOCKER_CONFIG": guarded.log_in(tmp_path / "docker"), "SSL_CERT_FILE": str(guarded.authority)}
    subprocess.run([*check, f"{name}:v1"], cwd=tmp_path, env=os.environ | trusting, check=True)


@pytest.mark.slow
def test_build_pushes_past_each_registrys_rules_and_names_its_checkout(write, guarded, name, tmp_path):
    project, proxy, repository = write(tiny=TINY), guarded.proxy, Repository(f"{name}/tiny")
    build = ("build", "tiny", *PUSH, "--no-verify")
    quirks.artifactory(proxy)
    (missing,) = json.loads(project.run("build", "tiny", "--missing").stdout)["images"]
    for command in (["init", "-q"], ["remote", "add", "origin", "https://me:ghp_secret@github.com/org/models.git"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    quirks.immutable_tags(proxy)
    assert project.run(*build).stdout.strip() == missing["reference"]
    first, label = find_image(missing["reference"]), "org.opencontainers.image.source"
    assert first.labels[label] == first.stored.manifest.data["annotations"][label] == "https://github.com/org/models"

    tiny_model(tmp_path / "tiny", seed=9)
    assert "are immutable, add --no-moving-tags." in project.run(*build, "--tag=mine", expect=1).stderr
    second = repository.manifest("mine")
    assert repository.manifest("latest").digest == first.digest != second.digest

    proxy.reset()
    quirks.harbor_policy(proxy, repository.name)
    assert "is up to date" in project.run(*build, "--no-moving-tags").stderr
    assert not proxy.matching(UPLOAD)
    tag = project.run(*build).stdout.strip().rpartition(":")[2]
    assert not proxy.matching(f"PUT .*/manifests/{tag}")
    proxy.reset()
    assert repository.manifest("latest") == repository.manifest(tag) == second
