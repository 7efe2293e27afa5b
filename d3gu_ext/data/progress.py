"""Messages and progress bars, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from d3gu_ext.data import ranks
from d3gu_ext.data.errors import printable

_SECONDS_BETWEEN_LOG_LINES = 30


class Progress:
    """Tells the user what is going on, unless `quiet` or on a later rank. Text is never read as Rich markup."""

    def __init__(self, quiet: bool = False, messages: bool = True) -> None:
        self._messages = messages
        quiet = quiet or not ranks.is_first()
        self.console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False)

    def say(self, message: str) -> None:
        if self._messages:
            self.console.print(printable(message), soft_wrap=True)

    def bars_only(self) -> "Progress":
        return Progress(self.console.quiet, messages=False)

    @contextmanager
    def bar(self, description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with each amount of work finished. A log file gets lines instead of a bar."""
        bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(),
            console=self.console,
            transient=True,
            disable=not self.console.is_interactive,
        )
        task = bar.add_task(description, total=total, completed=done)
        last_line = time.monotonic()

        def advance(amount: int) -> None:
            nonlocal last_line
            bar.advance(task, amount)
            if bar.disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
                self.console.print(f"{description}: {bar.tasks[0].completed:,.0f} of {total:,}")
                last_line = time.monotonic()

        with bar:
            yield advance
