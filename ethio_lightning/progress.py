"""Progress on standard error: a bar on a terminal, and a line now and then in a job's log."""

import sys
import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

SECONDS_BETWEEN_LINES = 15


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Bar:
    """Counts work towards a total, and gives the time left at the rate seen since it was opened."""

    def __init__(
        self, title: str, total: float, done: float = 0, *, visible: bool = True, nested: bool = False
    ) -> None:
        self.title, self.total, self.done, self.visible = title, total, done, visible
        self._done_at_start = done
        self._started = self._printed = time.monotonic()
        self._note = ""
        self._live = Progress(
            TextColumn(title),
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._on_terminal = visible and sys.stderr.isatty() and not nested
        self._task = self._live.add_task("", total=total)

    def __enter__(self) -> Self:
        if self._on_terminal:
            self._live.start()
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if self._on_terminal:
            self._live.stop()
        if self.visible and error is None and self.done > self._done_at_start:
            say(f"{self.title} {self._count()}, took {clock(time.monotonic() - self._started)}")

    def _count(self) -> str:
        return f"{self.done / self.total:.0%}" + (f", {self._note}" if self._note else "")

    def advance(self, amount: float = 1, note: str = "") -> None:
        self.done += amount
        self._note = note
        if not self.visible or self.done <= self._done_at_start:
            return
        now = time.monotonic()
        left = (now - self._started) * max(self.total - self.done, 0) / (self.done - self._done_at_start)
        status = f"{self._count()}, {clock(left)} left"
        if self._on_terminal:
            self._live.update(self._task, completed=self.done, description=status)
        elif now - self._printed >= SECONDS_BETWEEN_LINES:
            self._printed = now
            say(f"{self.title} {status}")
