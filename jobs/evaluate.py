#!/usr/bin/env python
"""`tars evaluate` as a Ray job."""

import sys

from pipeline.cli.app import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
