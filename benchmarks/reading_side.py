"""Describes and reads one file with whichever checkout is on the path, and prints what that took. See `reading`."""

import json
import sys
import time
import zlib
from pathlib import Path

import pyarrow as pa

from pipeline.inputs.base import Scope
from pipeline.inputs.reader import read_batches
from pipeline.inputs.sources import find_inputs
from tars_model.tables.base import TableRequest

COLUMNS = ["text", "id"]


def main(path: str) -> None:
    """Print the CPU time and peak memory of reading a file, and a checksum of its rows."""
    pa.array([0])  # Arrow imports pandas at its first conversion, which a run pays for anyway
    began = time.process_time()
    [file] = find_inputs([path], TableRequest(("text",), ("id",)), Scope())
    rows = sum(len(table) for _, table in read_batches(file, COLUMNS))
    seconds = time.process_time() - began
    # Not `ru_maxrss`, which starts from the parent's.
    peak_bytes = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    checksum = 0
    for _, table in read_batches(file, COLUMNS):
        for text, id_ in zip(*table.to_pydict().values(), strict=True):
            checksum = zlib.crc32(f"{id_}:{text}".encode(), checksum)
    print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes, "rows": rows, "checksum": checksum}))


if __name__ == "__main__":
    main(sys.argv[1])
