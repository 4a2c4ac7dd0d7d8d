"""The `shardflight` command."""

from shardflight.cli.app import main

__all__ = ["main"]
