"""The command line."""

from shapetrace.cli.commands import main

__all__ = ["main"]
