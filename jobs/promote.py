#!/usr/bin/env python
"""`tars promote` as a Ray job."""

import sys

from pipeline.cli.app import main

if __name__ == "__main__":
    main(["promote", *sys.argv[1:]])
