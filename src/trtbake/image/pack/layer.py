"""A layer as a stream that is read straight from the bundle, and its remembered digests."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from trtbake.cache import (
    CHECKSUM,
    REMEMBER_FROM_BYTES,
    file_digest,
    forget_note,
    read_note,
    remembered_digest,
    write_note,
)
from trtbake.errors import TrtbakeError
from trtbake.files import fingerprint
from trtbake.image.pack.layout import END_OF_ARCHIVE, Contents, Member
from trtbake.oci import formats
from trtbake.oci.formats import Descriptor
from trtbake.oci.options import Compression
from trtbake.oci.store import RunningDigest
from trtbake.plan.parts import ENGINE, OWN_LAYER_BYTES, PIECES
from trtbake_server import parts

# Raise it when the same files would give other bytes.
PACK_FORMAT = 1
ZSTD_LEVEL = 3


@dataclass(frozen=True)
class Digests:
    # Of the plain archive.
    diff_id: str
    # Of the blob, which may be compressed.
    digest: str
    size: int
    # Of a piece's own bytes, for the entrypoint.
    checksum: str


class Layer:
    def __init__(self, contents: Contents, compression: Compression) -> None:
        self.contents, self.compressed = contents, compression == Compression.ZSTD
        self._plain, self._checksum = RunningDigest(), ""
        self._digests = self._recall()

    @property
    def expected_size(self) -> int:
        return self._digests.size if self._digests else self.contents.size

    @property
    def exact_size(self) -> int | None:
        return None if self.compressed else self.contents.size

    @property
    def digests(self) -> Digests:
        if not self._digests:
            hashed = RunningDigest()
            for _ in hashed.through(self.content()):
                pass
            self.on_hashed(hashed)
        assert self._digests
        return self._digests

    @property
    def checksum(self) -> str:
        return self.digests.checksum

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor(formats.LAYER + "+zstd" * self.compressed, self.digests.digest, self.digests.size)

    def describe(self) -> Descriptor | None:
        """No registry has an engine that was never hashed here, so that is hashed while it is sent."""
        is_engine = self.contents.part in (ENGINE, PIECES) and self.contents.size > OWN_LAYER_BYTES
        return None if is_engine and not self._digests else self.descriptor

    def content(self) -> Iterator[bytes]:
        return self._zstd() if self.compressed else self._archive()

    def on_hashed(self, hashed: RunningDigest) -> None:
        diff_id = self._plain.digest if self.compressed else hashed.digest
        self._digests = Digests(diff_id, hashed.digest, hashed.size, self._checksum)
        if self._subject:
            write_note(self._subject, asdict(self._digests))

    def forget(self) -> None:
        if self._subject:
            forget_note(self._subject)

    def _recall(self) -> Digests | None:
        noted = self._subject and read_note(self._subject)
        return Digests(**noted) if noted else None

    @cached_property
    def _subject(self) -> str | None:
        """What its note is about: the files' contents, which every bundle of one engine shares."""
        members = self.contents.members
        if self.contents.size < REMEMBER_FROM_BYTES or any(isinstance(member.source, bytes) for member in members):
            return None
        files = [[str(member.path), member.mode, member.offset, member.size, _content(member)] for member in members]
        return fingerprint(["layer", PACK_FORMAT, self._compressor(), files])

    def _compressor(self) -> object:
        if not self.compressed:
            return None
        import zstandard

        return [zstandard.ZSTD_VERSION, ZSTD_LEVEL]

    def _archive(self) -> Iterator[bytes]:
        """Small pieces are gathered, since each chunk costs a system call."""
        pending, checksum = bytearray(), parts.new_checksum() if self.contents.piece_of else None
        for member in self.contents.members:
            pending += member.header
            for block in _read(member):
                if checksum:
                    checksum.update(block)
                if len(block) < formats.BLOCK and len(pending) < formats.BLOCK:
                    pending += block
                    continue
                yield from (bytes(pending), block) if pending else (block,)
                pending.clear()
            pending += bytes(member.padding)
        self._checksum = checksum.hexdigest() if checksum else ""
        yield bytes(pending) + bytes(END_OF_ARCHIVE)

    def _zstd(self) -> Iterator[bytes]:
        import zstandard

        # With any number of threads but zero, zstd writes the same bytes.
        compressor = zstandard.ZstdCompressor(level=ZSTD_LEVEL, threads=2).compressobj(size=self.contents.size)
        yield from filter(None, map(compressor.compress, self._plain.through(self._archive())))
        yield compressor.flush()


def _content(member: Member) -> object:
    """A large file's checksum is known if its bundle is sealed, and is not worth a reading of its own if not."""
    if not isinstance(member.source, Path):
        return None
    if (status := member.source.stat()).st_size < REMEMBER_FROM_BYTES:
        return file_digest(member.source, CHECKSUM)
    return remembered_digest(member.source, CHECKSUM) or [status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


def _read(member: Member) -> Iterator[bytes]:
    if not isinstance(member.source, Path):
        yield member.source or b""
        return
    left = member.size
    try:
        with member.source.open("rb", buffering=0) as file:
            file.seek(member.offset)
            while left and (block := file.read(min(left, formats.BLOCK))):
                left -= len(block)
                yield block
        reason = "it has shrunk"
    except OSError as error:
        # As an OSError it would pass for a broken connection.
        reason = str(error.strerror)
    if left:
        raise TrtbakeError(f"{member.source} can't be packed: {reason}", "Check the disk, and build again.")
