"""Lets `python -m pipeline` run the `tars` command."""

from pipeline.cli.app import main

main()
