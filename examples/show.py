"""Prints an output folder that was scored with `--keep text`."""

import sys

import pyarrow.parquet as pq

print()
for row in pq.read_table(sys.argv[1]).to_pylist():
    print(f"{row['id']}  {row['label'] or '-':<9} {row['score'] or 0:.2f}  {row['text'] or '(no text)'}")
