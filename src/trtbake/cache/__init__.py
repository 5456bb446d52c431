"""The cache. Nothing in it is believed unchecked, and what a running process uses is never deleted."""

from trtbake.cache.digests import (
    CHECKSUM,
    REMEMBER_FROM_BYTES,
    SHA256,
    file_digest,
    file_digests,
    forget_digest,
    remembered_digest,
)
from trtbake.cache.entries import entry_path, exclusively, existing, get_or_make, publish, scratch_folder
from trtbake.cache.links import link_file, link_tree, remove_tree
from trtbake.cache.notes import forget_note, read_note, write_note
from trtbake.cache.seals import SEAL, is_finished, seal

__all__ = [
    "CHECKSUM",
    "REMEMBER_FROM_BYTES",
    "SEAL",
    "SHA256",
    "entry_path",
    "exclusively",
    "existing",
    "file_digest",
    "file_digests",
    "forget_digest",
    "forget_note",
    "get_or_make",
    "is_finished",
    "link_file",
    "link_tree",
    "publish",
    "read_note",
    "remembered_digest",
    "remove_tree",
    "scratch_folder",
    "seal",
    "write_note",
]
