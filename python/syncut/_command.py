"""The `syncut` command."""

import os
import signal
import sys

from . import _native


def main() -> int:
    # The command never returns to Python, which would otherwise only note the signal.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(os.path.abspath(sys.argv[0]), sys.argv[1:])
