"""Ending a command with one message instead of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import DivergenceError, InputError, printable
from d3gu_ext.runs.failures import is_out_of_memory


@contextmanager
def plain_errors() -> Iterator[None]:
    """Wraps every command. Under torchrun each rank reports its own error, since the first to end stops all."""
    try:
        with ranks.joined():
            yield
    except InputError as error:
        _stop(str(error), 2)
    except DivergenceError as error:
        _stop(str(error), 1)
    except BrokenPipeError:  # as after `| head`, which Typer ends quietly
        raise
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        _stop(f"{cause}. Put that right, and run the same command again.", 1)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        advice = getattr(error, "__notes__", [])
        _stop(" ".join(["out of memory. Free some, and run the same command again.", *advice]), 1)


def echo(message: str) -> None:
    """Once, however many ranks there are."""
    if ranks.is_first():
        typer.echo(printable(message))


def _stop(message: str, status: int) -> NoReturn:
    typer.echo(printable(f"Error: {message}"), err=True)
    raise typer.Exit(status)
