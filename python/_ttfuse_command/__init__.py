"""Starts the wheel's `ttfuse` program. It is outside that package, whose import of PyTorch takes seconds."""

import os
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that.
    os.execv(f"{__path__[0]}/../ttfuse/bin/ttfuse", sys.argv)
