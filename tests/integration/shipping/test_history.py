"""`history`, `rollback` and `prune` in a real registry, with images that need no build."""

import json
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

import pytest

from integration.shipping.proxy import status
from trtbake.cli.app import app
from trtbake.errors import Refused, TrtbakeError
from trtbake.image.attachments import Kind, attach, attach_all
from trtbake.image.description import LABEL, VERSION_LABEL
from trtbake.image.moves import record_move
from trtbake.image.pack.packer import Packer
from trtbake.oci import formats
from trtbake.oci.formats import OciManifest
from trtbake.oci.repository import Repository
from unit.shipping.samples import LABELS, MB, sample_bundle

H100, L4 = "h100-sxm-80gb", "l4"


def tag(number, gpu=H100):
    return f"25.08-{gpu}-{number:012x}"


@dataclass
class Pushed:
    store: Repository
    packed: object
    capsys: object

    def push(self, number, *tags, gpu=H100, verdict="passed", moving=True):
        document = self.packed({VERSION_LABEL: tag(number, gpu), f"{LABEL}.gpu": gpu}).send(self.store)
        if verdict:
            attach_all(self.store, document.descriptor, {Kind.PROVENANCE: {}, Kind.REPORT: {"verdict": verdict}})
        for name in (tag(number, gpu), *tags, *([gpu, "latest"] if gpu == H100 else [gpu]) * moving):
            self.store.put_manifest(document, name)
        return document

    def run(self, command, *arguments):
        self.capsys.readouterr()
        app([command, self.store.name, *arguments], standalone_mode=False)
        return self.capsys.readouterr()

    @property
    def tags(self):
        return {image["tag"]: image["tags"] for image in json.loads(self.run("history", "--json").out)["images"]}

    def pruned(self, keep):
        lines = self.run("prune", "--keep", str(keep), "--yes").out.splitlines()
        return [line.partition("@")[0].rpartition(":")[2] for line in lines]


@pytest.fixture
def pushed(name, base, tmp_path, cache, capsys):
    bundle = sample_bundle(tmp_path / "bundle", engine_bytes=10)
    return Pushed(Repository(name, write=True), lambda own: Packer(bundle, base, LABELS | own, limit=MB), capsys)


def page_tags(guarded, pushed, *, last_page=200):
    """Two tags a page, as registries do with a hundred."""
    tags = sorted(pushed.store.tags())

    def page(handler):
        start = int(parse_qs(urlsplit(handler.path).query).get("from", ["0"])[0])
        more = {"Link": f'<?from={start + 2}>; rel="next"'} if start + 2 < len(tags) else {}
        handler.answer(200 if more else last_page, json.dumps({"tags": tags[start : start + 2]}).encode(), more)

    guarded.proxy.inject("GET .*/tags/list", page, times=99)


def test_history_has_the_newest_first_from_every_page(pushed, guarded):
    assert pushed.tags == {}
    pushed.push(3, "v1")
    pushed.push(1, tag(9), verdict="failed", moving=False)
    pushed.push(2)
    page_tags(guarded, pushed)
    assert list(pushed.tags.items()) == [(tag(2), [H100, "latest"]), (tag(1), [tag(9)]), (tag(3), ["v1"])]
    assert "failed" in pushed.run("history").out.splitlines()[2]


def test_a_rollback_moves_each_gpus_tags_past_images_that_failed(pushed):
    for number, verdict in enumerate(("passed", "not verified", "failed", "passed")):
        pushed.push(number, verdict=verdict)
        pushed.push(number, gpu=L4)
    pushed.run("rollback")
    assert {name: tags for name, tags in pushed.tags.items() if tags} == {tag(1): [H100, "latest"], tag(2, L4): [L4]}
    assert pushed.run("rollback", "--gpu", "H100").out == f"{pushed.store}:{tag(0)}\n"
    done = pushed.run("rollback")
    assert f"{H100} stays" in done.err
    assert pushed.tags[tag(1, L4)] == [L4]
    with pytest.raises(Refused, match="no sound image is older"):
        pushed.run("rollback", "--gpu", "h100")


def test_a_rollback_goes_to_the_image_that_had_the_tags_and_can_be_undone(pushed):
    first = pushed.push(1)
    pushed.push(2, moving=False)
    record_move(pushed.store, pushed.push(3), replaced=first.digest)
    assert pushed.run("rollback").out.strip().endswith(tag(1))
    pushed.run("rollback", "--to", f"{pushed.store}:{tag(3)}")
    assert "rolled back" not in pushed.run("history").out
    assert pushed.tags[tag(3)] == [H100, "latest"]
    pushed.run("rollback", "--to", first.digest)
    assert pushed.tags[tag(1)] == [H100, "latest"]
    with pytest.raises(Refused, match="is no image of"):
        pushed.run("rollback", "--to", "v7")


def test_an_interrupted_rollback_is_finished_and_goes_no_further(pushed, guarded):
    for number in (1, 2, 3):
        pushed.push(number)
    guarded.proxy.inject("PUT .*/manifests/latest", status(400))
    with pytest.raises(TrtbakeError):
        pushed.run("rollback")
    assert pushed.tags == {tag(3): ["latest"], tag(2): [H100], tag(1): []}
    pushed.run("rollback")
    assert pushed.tags == {tag(3): [], tag(2): [H100, "latest"], tag(1): []}


def test_no_tag_moves_where_the_rollback_cannot_be_recorded(pushed, guarded):
    pushed.push(1)
    pushed.push(2)
    guarded.proxy.inject("PUT .*/manifests/sha256-", status(400))
    with pytest.raises(TrtbakeError, match="keeps no record"):
        pushed.run("rollback")
    assert pushed.tags[tag(2)] == [H100, "latest"]


def test_a_record_of_a_later_format_is_refused(pushed):
    attach(pushed.store, pushed.push(1).descriptor, Kind.MOVE, {"format": 2})
    with pytest.raises(Refused, match="can't read"):
        pushed.run("rollback")


def test_prune_keeps_what_any_tag_names_and_leaves_no_record_behind(pushed):
    pushed.push(1, "v1")
    listed = OciManifest.of(formats.INDEX, manifests=[pushed.push(2).descriptor.as_json()])
    pushed.store.put_manifest(listed, "platforms")
    pushed.push(3, verdict=None)
    doomed = pushed.push(4)
    records = pushed.store.referrers(doomed.digest)
    pushed.push(1, gpu=L4, moving=False)
    pushed.push(5, verdict="failed")
    pushed.push(6)
    pushed.push(7, moving=False)
    pushed.push(8, verdict="failed", moving=False)
    before = set(pushed.store.tags())
    assert "Nothing was deleted" in pushed.run("prune", "--keep", "1").err
    assert set(pushed.store.tags()) == before
    assert pushed.pruned(1) == [tag(4), tag(5)]
    assert len(before - set(pushed.store.tags())) == 4
    assert [pushed.store.manifest(record.digest) for record in records] == [None, None]


@pytest.mark.parametrize("fault", ["a page is missing", "a tag is withheld", "deleting is off"])
def test_prune_deletes_nothing_when_in_doubt(pushed, guarded, fault):
    pushed.push(1)
    pushed.push(2, "zz-mine")
    pushed.push(3)
    before = set(pushed.store.tags())
    match fault:
        case "a page is missing":
            page_tags(guarded, pushed, last_page=404)
        case "a tag is withheld":
            guarded.proxy.inject("GET .*/manifests/zz-mine", status(412))
        case _:
            guarded.proxy.inject("DELETE ", status(405))
    with pytest.raises(TrtbakeError):
        pushed.pruned(1)
    guarded.proxy.reset()
    assert set(pushed.store.tags()) == before
