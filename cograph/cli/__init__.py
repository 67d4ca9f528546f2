"""The `cograph` command-line interface.

Each command imports heavy dependencies when it runs, so that `--help` does not import torch.
"""

from cograph.cli.commands import app, main

__all__ = ["app", "main"]
