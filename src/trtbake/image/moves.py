"""What became of an image's moving tags. It is attached to the image, so that every machine and mirror knows it."""

from contextlib import suppress
from dataclasses import asdict, dataclass

from trtbake.errors import Refused
from trtbake.image.attachments import Attachment, Kind, attach_all, attached
from trtbake.oci.formats import OciManifest
from trtbake.oci.store import Store

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Move:
    # Counted for each image, since the clocks of two machines may disagree on which came last.
    number: int
    # The digest of the image that the tags left for this one.
    replaced: str | None = None
    # The immutable tag of the image that a rollback gave them to.
    rolled_back_to: str | None = None


def last_move(attachments: list[Attachment]) -> Move | None:
    moves = (_parse(item) for item in reversed(attachments) if item.kind == Kind.MOVE)
    return max(moves, key=lambda move: move.number, default=None)


def _parse(attachment: Attachment) -> Move:
    with suppress(TypeError, KeyError):
        if (data := attachment.read())["format"] <= FORMAT_VERSION:
            return Move(data["number"], data["replaced"], data["rolled_back_to"])
    address = attachment.store.address(attachment.manifest.digest)
    raise Refused(f"{address} records a move of tags in a form that this trtbake can't read", "Upgrade trtbake.")


def record_move(
    store: Store, image: OciManifest, *, replaced: str | None = None, rolled_back_to: str | None = None
) -> bool:
    """Whether the registry shows the record afterwards. One whose tags are all immutable does not."""
    last = last_move(attached(store, image.digest))
    move = Move(last.number + 1 if last else 1, replaced, rolled_back_to)
    attach_all(store, image.descriptor, {Kind.MOVE: {"format": FORMAT_VERSION, **asdict(move)}})
    return last_move(attached(store, image.digest)) == move


def rolled_back_to(store: Store, digest: str) -> str | None:
    move = last_move(attached(store, digest))
    return move.rolled_back_to if move else None
