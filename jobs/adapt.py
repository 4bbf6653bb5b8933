#!/usr/bin/env python
"""`tars adapt` as a Ray job."""

import sys

from pipeline.cli.app import main

if __name__ == "__main__":
    main(["adapt", *sys.argv[1:]])
