"""Mirroring, records and engine import, between OCI folders."""

import json

import pytest

from trtbake.bake.engine_import import import_engine
from trtbake.bake.names import find_record
from trtbake.errors import Refused, TrtbakeError
from trtbake.image.attachments import Kind, attach, attached, newest
from trtbake.image.pack.packer import Packer
from trtbake.oci import formats
from trtbake.oci.folder import Folder
from trtbake.oci.formats import OciManifest
from trtbake.oci.image import read_image
from trtbake.oci.location import Location
from trtbake.oci.mirror import mirror
from trtbake.oci.options import Compression
from trtbake.ship.sbom import sbom
from unit.shipping.samples import LABELS, MANIFEST, MB, files_in, packed, sample_base

IMMUTABLE = "25.08-h100-0123456789ab"


def stored(packer, path, tag="v1"):
    (folder := Folder(path)).check_writable()
    folder.put_manifest(packer.send(folder), tag)
    return Location(folder, tag)


@pytest.fixture
def source(bundle, base, tmp_path):
    return stored(packed(bundle, base), tmp_path / "source")


@pytest.fixture
def target(tmp_path):
    return Location(Folder(tmp_path / "target"))


def record_of(location):
    return find_record(location.store.path / "no models.yaml", str(location), None)[0]


def damage_largest_blob(location):
    blob = max(location.manifest().layers, key=lambda layer: layer.size)
    file = location.store.path / "blobs" / blob.digest.replace(":", "/")
    file.write_bytes(file.read_bytes()[:-5000] + bytes(5000))
    return blob.digest


def test_a_mirror_has_the_attachments_and_the_newest_report_counts(source, target):
    subject = source.manifest().descriptor
    for verdict in ("not verified", "passed"):
        attach(source.store, subject, Kind.REPORT, {"verdict": verdict})
    assert mirror(source, target) == f"{target.store}:v1@{subject.digest}"
    assert newest(attached(target.store, subject.digest), Kind.REPORT) == {"verdict": "passed"}


def test_every_platform_of_an_index_is_mirrored(base, target, tmp_path):
    other = sample_base(base.store.path, seed=2)
    entries = [
        image.manifest.descriptor.as_json() | {"platform": {"os": "linux", "architecture": architecture}}
        for image, architecture in ((other, "s390x"), (base, "amd64"), (base, "arm64"))
    ]
    base.store.put_manifest(index := OciManifest.of(formats.DOCKER_LIST, manifests=entries), "all")
    mirror(Location(base.store, "all"), target)
    image = read_image(Location(target.store, "all"))
    assert (image.digest, image.manifest) == (index.digest, base.manifest)
    assert target.store.has_blob(other.layers[0])


def test_signatures_that_were_made_at_the_destination_stay(source, target):
    mirror(source, target)
    tag = source.manifest().digest.replace(":", "-") + ".sig"
    for store, text in ((source.store, b"theirs"), (target.store, b"ours")):
        layers = [store.write("text/plain", text).as_json()]
        store.put_manifest(
            OciManifest.of(formats.MANIFEST, config=store.write(formats.CONFIG, b"{}").as_json(), layers=layers), tag
        )
    mirror(source, target)
    assert {target.store.read(layer) for layer in target.store.manifest(tag).layers} == {b"theirs", b"ours"}


def test_an_immutable_tag_takes_no_other_content(source, base, target):
    immutable = Location(target.store, IMMUTABLE)
    assert mirror(source, immutable) == mirror(source, immutable)
    with pytest.raises(Refused, match="is an immutable tag"):
        mirror(Location(base.store, "base"), immutable)
    assert immutable.manifest() == source.manifest()


def test_a_damaged_blob_is_refused_by_name_and_gets_no_tag(source, target):
    digest = damage_largest_blob(source)
    with pytest.raises(TrtbakeError, match=f"{digest} in .*source is damaged"):
        mirror(source, target)
    assert not target.store.tags()
    assert not list(target.store.path.glob(f"**/{digest[7:]}")) + list(target.store.path.glob(".*"))


def test_a_folder_with_other_files_is_left_alone(source, bundle):
    before = files_in(bundle)
    with pytest.raises(Refused, match="is not an OCI folder"):
        mirror(source, Location(Folder(bundle)))
    assert files_in(bundle) == before


def test_a_missing_tag_lists_the_others(source):
    with pytest.raises(Refused, match="Its tags are: v1"):
        record_of(Location(source.store, "v2"))


def test_a_record_is_read_from_labels(source):
    record = record_of(source)
    assert (record.manifest, record.digest, record.join_bytes) == (MANIFEST, source.manifest().digest, 5 * MB + 3)
    assert record.image_bytes == sum(layer.size for layer in source.manifest().layers)


def test_an_image_from_a_plain_dockerfile_has_its_record_in_a_file(bundle, base, tmp_path):
    packer = Packer(bundle, base, {"dev.trtbake.toolchain": LABELS["dev.trtbake.toolchain"]}, limit=10 * MB)
    assert record_of(stored(packer, tmp_path / "plain")).manifest == MANIFEST


def test_another_image_is_refused(base):
    with pytest.raises(Refused, match="was not built by trtbake"):
        record_of(Location(base.store, "base"))


@pytest.mark.parametrize(("limit", "compression"), [(10 * MB, Compression.NONE), (2 * MB, Compression.ZSTD)])
@pytest.mark.parametrize("own_template", [b"the model's", b""])
def test_an_image_gives_its_cache_entry_back(bundle, base, tmp_path, limit, compression, own_template):
    kept = ("engine", "tokenizer", "licenses", "compiled")
    expected = {n.removeprefix("compiled/"): text for n, text in files_in(bundle).items() if n.startswith(kept)}
    expected |= {"tokenizer/chat_template.jinja": own_template} if own_template else {}
    (bundle / "tokenizer/chat_template.jinja").write_text("the recipe's")
    (bundle / "compiled/replaced_chat_template.jinja").write_bytes(own_template)
    image = stored(packed(bundle, base, limit=limit, compression=compression), tmp_path / "image")
    assert files_in(import_engine(record_of(image))) == expected


def test_a_damaged_engine_never_enters_the_cache(source, cache):
    digest = damage_largest_blob(source)
    with pytest.raises(TrtbakeError, match=digest):
        import_engine(record_of(source))
    assert not list(cache.glob("engines/*"))


def test_the_sbom_lists_the_model_and_the_libraries(bundle):
    model, _, library = json.loads(json.dumps(sbom(bundle, "sample", "sha256:0")))["components"]
    assert (model["name"], model["licenses"]) == ("org/sample", [{"license": {"name": "mit"}}])
    assert (library["purl"], library["licenses"]) == ("pkg:pypi/sample@1.2", [{"license": {"name": "MIT"}}])
