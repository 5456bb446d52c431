"""Retry the Hub's passing faults, and explain the lasting ones."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import httpx2
from huggingface_hub import HfApi, constants, errors, get_token

from trtbake.errors import TrtbakeError, program
from trtbake.model.snapshot import BadModel
from trtbake.oci.retries import RetryPolicy, TransientFailure, retrying

Result = TypeVar("Result")
HUB_FAILURES = (
    httpx2.HTTPError,
    errors.EntryNotFoundError,
    errors.FileMetadataError,
    errors.OfflineModeIsEnabled,
    errors.XetDownloadError,
)
LOG_IN = "set HF_TOKEN or run `hf auth login`"


def asking_hub(source: str, request: Callable[[], Result]) -> Result:
    def attempt() -> Result:
        try:
            return request()
        except HUB_FAILURES as error:
            cause = next((link for link in _chain(error) if isinstance(link, httpx2.HTTPError)), error)
            if not _may_pass(cause):
                raise _explained(source, cause) from error
            asked = _response(cause).headers.get("Retry-After", "") if _status(cause) else ""
            raise TransientFailure(f"the Hub failed ({_status(cause) or type(cause).__name__})", asked) from cause

    def give_up(_: str, failure: TransientFailure) -> TrtbakeError:
        return _explained(source, failure.__cause__ or failure)

    return retrying(f"get {source}", attempt, RetryPolicy(5, first_pause=1, longest_asked_pause=60, give_up=give_up))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _response(error: BaseException) -> httpx2.Response:
    assert isinstance(error, errors.HfHubHTTPError | httpx2.HTTPStatusError)
    return error.response


def _status(error: BaseException) -> int:
    answered = isinstance(error, errors.HfHubHTTPError | httpx2.HTTPStatusError)
    return _response(error).status_code if answered else 0


def _may_pass(error: BaseException) -> bool:
    interrupted = httpx2.TimeoutException | httpx2.ReadError | httpx2.RemoteProtocolError | errors.XetDownloadError
    return isinstance(error, interrupted) or _status(error) in (408, 429) or _status(error) >= 500


def _token_is_rejected() -> bool:
    try:
        HfApi().whoami()
    except httpx2.HTTPError as error:
        return _status(error) == 401
    return False


def _explained(source: str, error: BaseException) -> TrtbakeError:
    token, status = get_token(), _status(error)
    page = f"https://huggingface.co/{source}"
    if isinstance(error, errors.RevisionNotFoundError):
        return BadModel(f"{source} has no such revision", f"Correct `revision`, or run `{program()} lock --update`.")
    if token and status in (401, 403) and _token_is_rejected():
        return BadModel("the Hub rejects your token", f"It is mistyped, expired or revoked. Make a new one; {LOG_IN}.")
    if isinstance(error, errors.GatedRepoError) and not token:
        return BadModel(f"{source} is gated and no token is set", f"Accept the licence at {page}, then {LOG_IN}.")
    if isinstance(error, errors.GatedRepoError):
        return BadModel(
            f"your token is valid, but its account has not been granted access to {source}",
            f"Accept the licence at {page} and wait for approval.",
        )
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return BadModel(
            f"{source} is not a folder here, and the Hub has no such repository or file",
            f"Check the spelling. For a private repository, {LOG_IN}.",
        )
    if status in (401, 403):
        return BadModel(
            f"{constants.ENDPOINT} denies access to {source} ({status})",
            "Check that your token may read this repository, and that your mirror or proxy allows it.",
        )
    detail = str(error).partition("\n")[0] or type(error).__name__
    return TrtbakeError(
        f"can't get {source} from {constants.ENDPOINT}: {detail.replace(token, '***') if token else detail}",
        "Check the network and try again. HF_ENDPOINT names a mirror, HTTPS_PROXY a proxy and SSL_CERT_FILE "
        "a private CA.",
    )
