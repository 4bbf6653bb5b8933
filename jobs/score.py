#!/usr/bin/env python
"""`tars score` as a Ray job."""

import sys

from pipeline.cli.app import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
