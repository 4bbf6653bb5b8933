"""Describes and reads one file with whichever checkout is on the path, and prints what that took. See `reading`."""

import json
import sys
import time
import zlib
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

COLUMNS = ["text", "id"]


def main(path: str) -> None:
    is_first_release = find_spec("pipeline.corpus") is not None
    reader = import_module("pipeline.corpus.reader" if is_first_release else "pipeline.inputs.reader")
    finder = import_module("pipeline.corpus.files" if is_first_release else "pipeline.inputs.sources")
    options: dict[str, Any] = {"wanted": COLUMNS}
    if not is_first_release:
        options = {"request": finder.TableRequest(("text",), ("id",)), "scope": finder.Scope()}

    began = time.perf_counter()
    [file] = finder.find_inputs([path], **options)
    rows = sum(len(table) for _, table in reader.read_batches(file, COLUMNS))
    seconds = time.perf_counter() - began
    # Not `ru_maxrss`, which starts from the parent's.
    peak_bytes = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    checksum = 0
    for _, table in reader.read_batches(file, COLUMNS):
        for text, id_ in zip(*table.to_pydict().values(), strict=True):
            checksum = zlib.crc32(f"{id_}:{text}".encode(), checksum)
    print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes, "rows": rows, "checksum": checksum}))


if __name__ == "__main__":
    main(sys.argv[1])
