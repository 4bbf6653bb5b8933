"""Single files that a command writes as its result."""

from pipeline.storage.errors import reading_from, writing_to
from pipeline.storage.path import StoragePath
from tars_model.errors import InputError

_PAGE_SUFFIXES = (".html", ".htm")


def check_result_file(file: StoragePath) -> None:
    """Before the work that fills it."""
    with reading_from(file):
        if (entry := file.entry()) and entry.is_folder:
            raise InputError(f"{file} is a folder. Name a file to write.")
        if (file.parent / "_manifest.json").exists() and not file.name.startswith(("_", ".")):
            raise InputError(
                f"{file} would be among the scores in {file.parent}, where readers take every file for Parquet. "
                f"Put it elsewhere, or name it _{file.name}."
            )
        file.parent.make()


def check_page_file(file: StoragePath) -> None:
    """A slip must not turn someone's data into a page."""
    with reading_from(file):
        entry = file.entry()
    if entry and entry.size and not entry.is_folder and not file.name.lower().endswith(_PAGE_SUFFIXES):
        raise InputError(f"{file} exists and is not a page. Name a file that ends with .html.")
    check_result_file(file)


def write_result_file(file: StoragePath, data: bytes) -> None:
    with writing_to(file), file.whole() as partial:
        partial.write(data)
