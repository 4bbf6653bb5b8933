#!/usr/bin/env python
"""`tars distill` as a Ray job."""

import sys

from pipeline.cli.app import main

if __name__ == "__main__":
    main(["distill", *sys.argv[1:]])
