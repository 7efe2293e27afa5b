"""`d3gu-run`: arguments and messages. Commands import the rest when they run, so that `--help` loads no torch."""

from d3gu_ext.cli.app import main

__all__ = ["main"]
