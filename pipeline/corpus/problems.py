"""What can be wrong with an input file, as distinct from the storage that holds it."""

import csv
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from pipeline.storage.durable import cause_of, unreachable
from pipeline.storage.retries import is_store_error
from tars_model.errors import InputError, first_line


class BadFile(InputError):
    """It is damaged, gone or changing. A scoring run finishes the other files first."""


class DamagedFile(BadFile):
    """The fault is in its content, so trying again cannot help."""


class NotDocuments(InputError):
    """It is some other kind of file, which a folder of documents may well hold."""


@contextmanager
def reading(path: object, kind: str = "Parquet") -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise BadFile(f"{path} does not exist. On a cluster, inputs must be on storage that all nodes see.") from error
    except PermissionError as error:
        raise BadFile(f"{path} cannot be read: permission denied. Correct its permissions.") from error
    except (pa.ArrowException, OSError, EOFError, UnicodeError, zlib.error, csv.Error) as error:
        if isinstance(error, MemoryError):
            raise
        if isinstance(error, OSError) and is_store_error(error):
            raise unreachable(path, error) from error
        if isinstance(error, OSError) and error.errno:
            raise BadFile(f"{path} cannot be read: {cause_of(error)}. Check its disk.") from error
        raise DamagedFile(
            f"{path} is not a readable {kind} file ({first_line(error)}). Repair or remove it."
        ) from error
