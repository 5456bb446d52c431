"""Move an entry's moving tags back to an earlier image, so that they stay there."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtbake.errors import Refused, TrtbakeError, program
from trtbake.image.attachments import FAILED
from trtbake.image.description import LATEST
from trtbake.image.history import History, PushedImage
from trtbake.image.moves import record_move
from trtbake.oci.tags import set_tag
from trtbake.progress import say, warn


@dataclass(frozen=True)
class Rollback:
    """For one GPU."""

    # Each of its moving tags, with the image that it now names.
    tags: dict[str, PushedImage | None]
    target: PushedImage
    # The images that a later push must not give the tags back to.
    left: Sequence[PushedImage]


def planned(history: History, name: str, gpus: Sequence[str], to: str | None) -> list[Rollback]:
    see = f"`{program()} history {name}` lists its images."
    if to:
        if not (target := history.at(_tag_or_digest(to, history.repository.name))):
            raise Refused(f"`{to}` is no image of {history.repository}", see)
        if target.gpu not in gpus:
            raise Refused(f"{target.tag} is for {target.gpu}, and not for {' or '.join(gpus)}", see)
        return [_to_chosen(history, target)]
    found = {gpu: _to_previous(history, gpu) for gpu in gpus if history.at(gpu)}
    if not any(found.values()):
        reason = "no sound image is older than the current one" if found else "no image has the moving tags"
        raise Refused(f"{history.repository} can't be rolled back: {reason}", f"Choose one with --to TAG. {see}")
    for gpu in (gpu for gpu, rollback in found.items() if not rollback):
        warn(f"{history.repository.address(gpu)} stays, as no sound image for that GPU is older")
    return [rollback for rollback in found.values() if rollback]


def _tag_or_digest(text: str, repository: str) -> str:
    """It may be the whole reference, as `build` and `deploy` print it."""
    return text.removeprefix(f"{repository}:").rpartition("@")[2] if text.startswith(repository) else text


def _moving_tags(history: History, gpu: str) -> dict[str, PushedImage | None]:
    latest = history.at(LATEST)
    return {gpu: history.at(gpu)} | ({LATEST: latest} if latest and latest.gpu == gpu else {})


def _to_chosen(history: History, target: PushedImage) -> Rollback:
    """Going forward again leaves no mark on the image that it leaves."""
    tags, newer = _moving_tags(history, target.gpu), history.images[: history.images.index(target)]
    return Rollback(tags, target, [image for image in newer if image in tags.values()])


def _to_previous(history: History, gpu: str) -> Rollback | None:
    tags = _moving_tags(history, gpu)
    # A rollback that was interrupted is finished, and not followed by another.
    for image in tags.values():
        if image and image.move and (target := history.at(image.move.rolled_back_to)) and target.is_sound:
            return Rollback(tags, target, [])
    current = tags[gpu]
    assert current
    replaced = history.at(current.move.replaced) if current.move else None
    older = history.images[history.images.index(current) + 1 :]
    target = next((image for image in (replaced, *older) if image and image.gpu == gpu and image.is_sound), None)
    return Rollback(tags, target, [current]) if target else None


def carry_out(history: History, rollback: Rollback) -> None:
    """The records come first, so that no push can slip in between and undo it."""
    repository, target = history.repository, rollback.target
    if target.verdict == FAILED:
        warn(f"{target.tag} failed its last verification")
    recorded = [record_move(repository, image.manifest, rolled_back_to=target.tag) for image in rollback.left]
    if target.is_rolled_back:
        current = rollback.tags[target.gpu]
        recorded.append(record_move(repository, target.manifest, replaced=current.digest if current else None))
    if not all(recorded):
        raise TrtbakeError(
            f"{repository.host} keeps no record of the rollback, so the next push would undo it; no tag was moved",
            "Let the tags `sha256-*` be overwritten in the registry's settings.",
        )
    for tag, image in rollback.tags.items():
        if image is target:
            say(f"{repository.address(tag)} is {target.tag} already")
        else:
            set_tag(repository, target.manifest, tag)
