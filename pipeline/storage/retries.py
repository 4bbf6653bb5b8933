"""Tell an object store's errors from a file's own, and try again after those that may pass."""

import re

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

RETRY_SECONDS = 30
FEWEST_TRIES = 3
# How our own errors begin where a store's client has given none.
INTERRUPTED_TRANSFER = "The transfer was interrupted"
# pyarrow raises a plain OSError both for these and for a damaged file.
_FROM_A_STORE = re.compile(
    rf"AWS Error|google::cloud::Status|When resolving region|Bucket '.*' not found|{INTERRUPTED_TRANSFER}"
)
_LASTING = re.compile(
    r"ACCESS_DENIED|NO_SUCH_|InvalidAccessKeyId|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|Bucket '.*' not found"
    r"|PERMISSION_DENIED|UNAUTHENTICATED|NOT_FOUND"
)


def is_store_error(error: BaseException) -> bool:
    """Return whether an error came from an object store or its client."""
    return isinstance(error, OSError) and bool(_FROM_A_STORE.search(str(error)))


def is_transient(error: BaseException) -> bool:
    """Return whether an error is a store's, and may pass with time."""
    return is_store_error(error) and not _LASTING.search(str(error))


def _has_waited_long(state: RetryCallState) -> bool:
    """Return whether to give up. A large transfer may use up the time in one try, and still gets a few."""
    return state.attempt_number >= FEWEST_TRIES and (state.seconds_since_start or 0) >= RETRY_SECONDS


# Each try includes the few quick ones that the store's own client makes.
with_retries = Retrying(
    retry=retry_if_exception(is_transient), stop=_has_waited_long, wait=wait_exponential(0.5, max=8), reraise=True
)
