"""A set of files at one moment. This is what models.lock stores."""

from pydantic import BaseModel, ConfigDict, Field

from trtbake.errors import Refused

HUB_ID = r"(?:[A-Za-z0-9][A-Za-z0-9_.-]*/)?[A-Za-z0-9_][A-Za-z0-9_.-]*"


class PinnedFile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # Either is None until the file has been read, where the source doesn't publish it.
    size: int | None = None
    digest: str | None = Field(None, pattern=r"^(sha256:[0-9a-f]{64}|git-sha1:[0-9a-f]{40})$")


class Snapshot(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    source: str
    revision: str | None = None
    # The folder of a data set that the files were chosen from.
    subset: str | None = None
    # None for files on this machine.
    commit: str | None = Field(None, pattern=r"^[0-9a-f]{40}$")
    license: str | None = None
    files: dict[str, PinnedFile]

    @property
    def complete(self) -> bool:
        return all(file.digest for file in self.files.values())


class BadModel(Refused):
    """The model's files can't be used, whatever the settings."""
