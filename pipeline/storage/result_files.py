"""Check and write the single files that a command gives as its result."""

from collections.abc import Iterable

from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.path import StoragePath
from pipeline.storage.recognition import kind_of_file
from tars_model.errors import InputError


def check_result_file(file: StoragePath, kind: str | None = None, inputs: Iterable[StoragePath] = ()) -> None:
    """Refuse a place for a result now, before the work that fills it, and make its folder.

    A file that exists must be none of the `inputs`. It must also be empty, or a result of the same `kind`, as
    `kind_of_file` names them. A caller that gives no kind decides for itself what may be replaced.
    """
    with reading_from(file):
        entry = file.entry()
        if entry and entry.is_folder:
            raise InputError(f"{file} is a folder. Name a file to write.")
        if entry and file.real in (each.real for each in inputs):
            raise InputError(f"{file} is one of the inputs, so it is never replaced. Name another file to write.")
        if entry and entry.size and kind and kind_of_file(file) != kind:
            raise InputError(
                f"{file} exists and is no {kind} that tars wrote, so it is never replaced. "
                "Name another file to write, or move that one."
            )
        if (file.parent / "_manifest.json").exists() and not file.name.startswith(("_", ".")):
            raise InputError(
                f"{file} would be among the scores in {file.parent}, where readers take every file for Parquet. "
                f"Put it elsewhere, or name it _{file.name}."
            )
        file.parent.make()


def write_result_file(file: StoragePath, data: bytes) -> None:
    """Write a file so that it appears whole or not at all."""
    with writing_to(file), file.whole() as partial:
        partial.write(data)
