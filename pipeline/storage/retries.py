"""Tells an object store's errors from a file's own, and tries again after those that may pass."""

import re

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

# pyarrow raises a plain OSError both for these and for a damaged file.
_FROM_A_STORE = re.compile(r"AWS Error|google::cloud::Status|When resolving region|Bucket '.*' not found")
_LASTING = re.compile(
    r"ACCESS_DENIED|NO_SUCH_|InvalidAccessKeyId|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|Bucket '.*' not found"
    r"|PERMISSION_DENIED|UNAUTHENTICATED|NOT_FOUND"
)


def is_store_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and bool(_FROM_A_STORE.search(str(error)))


def may_pass(error: BaseException) -> bool:
    return is_store_error(error) and not _LASTING.search(str(error))


# About half a minute in all, on top of the few quick tries that the stores' own clients make.
patiently = Retrying(
    retry=retry_if_exception(may_pass), stop=stop_after_attempt(7), wait=wait_exponential(0.5), reraise=True
)
