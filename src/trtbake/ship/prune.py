"""Choose the images that a repository can do without, and delete them with their records."""

from collections import Counter

from trtbake.errors import TrtbakeError
from trtbake.image.attachments import Kind
from trtbake.image.history import History, PushedImage
from trtbake.oci.mirror import ManifestTree
from trtbake.oci.refusals import Refusal
from trtbake.oci.store import referrers_tag
from trtbake.progress import warn


def reasons_to_keep(history: History, keep: int) -> dict[str, str | None]:
    """For each image's tag. None marks one to delete."""
    if history.withheld:
        raise TrtbakeError(
            f"{next(iter(history.withheld.values()))}, so it is not known which images are in use",
            "Let this account read every tag of the repository. Nothing was deleted.",
        )
    reasons: dict[str, str | None] = {}
    sound: Counter[str] = Counter()
    for image in history.images:
        sound[image.gpu] += image.is_sound
        if image.tags:
            reasons[image.tag] = f"named {', '.join(image.tags)}"
        elif not image.built:
            reasons[image.tag] = "its age is unknown"
        elif image.is_sound:
            reasons[image.tag] = f"one of the newest {keep}" if sound[image.gpu] <= keep else None
        else:
            reasons[image.tag] = "a push would make it again" if _holds_tags_back(history, image) else None
    return reasons


def _holds_tags_back(history: History, image: PushedImage) -> bool:
    """Its record is what keeps a push of the same entry from moving the tags, until they have moved on."""
    current = history.at(image.gpu)
    if not current:
        return True
    moves = [item.created for item in current.attachments if item.kind == Kind.MOVE]
    return image.attachments[-1].created > max([current.built or "", *moves])


def delete(history: History, image: PushedImage) -> None:
    """The image goes first, so that a registry that refuses has lost nothing, and no image lacks its records."""
    repository, tree = history.repository, ManifestTree(history.repository)
    tree.gather(image.manifest)
    lists = [repository.optional(referrers_tag(digest)) for digest in tree.documents]
    # A list of signatures that is still empty has the same digest for every image.
    signatures = [document for document in tree.tagged.values() if document.layers]
    repository.delete_manifest(image.digest)
    try:
        # Each before those that it names, which some registries insist on.
        for document in filter(None, (*lists, *signatures, *reversed(tree.documents.values()))):
            if document.digest != image.digest:
                repository.delete_manifest(document.digest)
    except Refusal as refusal:
        warn(f"{refusal.reason}, so some records of {image.tag} remain")
