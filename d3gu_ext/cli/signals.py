"""Ending at Ctrl-C, or at the SIGTERM of a job scheduler, with the command that goes on."""

import os
import shlex
import signal
import sys
from contextlib import suppress

from d3gu_ext.data import ranks
from d3gu_ext.runs.files import abandon_writes

_STDERR = 2
_BELOW_THE_BAR = "\x1b[?25h\n"  # a progress bar hides the cursor


def end_at_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as in a shell's background job
            signal.signal(number, _end)


def _end(number: int, frame: object) -> None:
    """Exits without unwinding, which is safe because every file is written to survive a kill.

    An exception would be swallowed by a finaliser, become another error within an import, and wait for threads.
    """
    with suppress(OSError):
        abandon_writes()
    if ranks.is_first():
        message = f"Interrupted. To go on, run the same command again:\n  {shlex.join(['d3gu-run', *sys.argv[1:]])}\n"
        with suppress(OSError):  # Ctrl-C has also ended the rest of a pipeline
            os.write(_STDERR, os.fsencode(_BELOW_THE_BAR * os.isatty(_STDERR) + message))
    os._exit(128 + number)
