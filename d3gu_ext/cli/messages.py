"""Ending a command with one message instead of a traceback."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import DivergenceError, InputError


@contextmanager
def plain_errors(trains: bool = False) -> Iterator[None]:
    """Under torchrun the ranks share the command. Each reports its own error, since the first to end stops all."""
    again = "the same command again to go on from the last checkpoint." if trains else "the command again."
    try:
        with ranks.joined():
            yield
    except KeyboardInterrupt:
        _stop(f"Interrupted. Run {again}", 128 + signal.SIGINT)
    except InputError as error:
        _stop(f"Error: {error}", 2)
    except DivergenceError as error:
        _stop(f"Error: {error}", 1)
    except (OSError, MemoryError) as error:
        _stop(f"Error: {str(error) or 'out of memory'}. Put that right, and run {again}", 1)


def echo(message: str) -> None:
    """Once, however many ranks there are."""
    if ranks.is_first():
        typer.echo(message)


def _stop(message: str, status: int) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(status)
