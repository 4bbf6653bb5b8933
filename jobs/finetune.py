#!/usr/bin/env python
"""`tars finetune` as a Ray job. With no arguments it trains on the example data."""

import os
import sys
from pathlib import Path

from pipeline.cli.app import main

if __name__ == "__main__":
    if not sys.argv[1:]:
        os.chdir(Path(__file__).resolve().parents[1])  # the config file's paths start at the checkout
    main(["finetune", *(sys.argv[1:] or ["--config", "examples/finetune.yaml"])])
