"""Make Arrow's clients for the local disk, S3 and GCS, with time limits that suit our own retries."""

from functools import cache

import pyarrow as pa
import pyarrow.fs as pafs

from pipeline.storage.retries import with_retries

DEFAULT_OPTIONS = {
    # Otherwise even a small object is a multipart upload, of three requests.
    "s3": {"allow_delayed_open": "true"},
    # Otherwise the client tries each request for 15 minutes.
    "gs": {"retry_limit_seconds": "5"},
}
# S3 may be silent while it copies, and its client gives up after 3 s. This allows the largest copy, 5 GB, 10 MB/s.
COPY_SECONDS = 500


@cache
def connect(connection: str) -> pafs.FileSystem:
    """Return the client for a bucket's URI, or for the local disk if that is empty."""
    if not connection:
        return pafs.LocalFileSystem()
    try:
        return with_retries(pafs.FileSystem.from_uri, connection)[0]
    except pa.ArrowException as error:
        raise OSError(str(error).replace(connection, "the URI")) from error


@cache
def connect_for_copies(connection: str) -> pafs.FileSystem:
    """Return a client that waits long enough for the store to copy a large object."""
    filesystem = connect(connection)
    # A URI cannot set the limit, so the client is made again from its options. Those leave out the URI's on TLS.
    if not isinstance(filesystem, pafs.S3FileSystem) or "tls_" in connection:
        return filesystem
    _, (options,) = filesystem.__reduce__()
    return pafs.S3FileSystem(**options | {"request_timeout": COPY_SECONDS})
