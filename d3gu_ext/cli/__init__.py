"""`d3gu-run`: arguments and messages. Commands import the rest when they run, so that `--help` loads no torch."""

import atexit
import gc
import io
import os
import sys
import warnings

from d3gu_ext.cli.signals import end_at_signals


def main() -> None:
    end_at_signals()  # before the imports, which take long enough to be interrupted
    # The collector would search torch's modules and the list of images over and over, and once more on the way out.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from d3gu_ext.cli.app import app

    # torch's idle threads spin, which slows training manyfold while another program has a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    warnings.filterwarnings("ignore", module="PIL")  # cameras' odd EXIF data, which a user can do nothing about
    if isinstance(sys.stdout, io.TextIOWrapper):  # a domain's name may be beyond the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="d3gu-run")
