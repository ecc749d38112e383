"""Slurm's warnings, noted in a flag that the work looks at when it can stop safely. Loads nothing heavy."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ethio_lightning.ranks import Rank

MARKER_VARIABLE = "ETHIO_REQUEUE_MARKER"


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.made_progress = False

    def due(self) -> bool:
        """USR1 comes minutes ahead, so it waits for some progress: too short a time limit must not requeue for ever."""
        return self.signal is not None and (self.made_progress or self.signal != signal.SIGUSR1)

    def after_progress(self) -> bool:
        self.made_progress = True
        return self.due()

    def _note(self, number: int, _: object) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        if self.signal in {None, signal.SIGUSR1}:
            self.signal = number

    def exit_status(self) -> int:
        """For a process that stopped early with its work saved. The launcher requeues where it finds the marker.

        A rank that exits non-zero would get the others killed, perhaps in the middle of a save.
        """
        if marker := os.environ.get(MARKER_VARIABLE):
            Path(marker).touch()
        return 0 if marker or Rank.of_this_process().index else 128 + (self.signal or signal.SIGTERM)


@contextmanager
def listening() -> Iterator[StopRequest]:
    request = StopRequest()
    before = {
        number: signal.signal(number, request._note) for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield request
    finally:
        # Slurm sends TERM more than once, and a late one must not turn a clean stop into a failure.
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if request.signal and MARKER_VARIABLE in os.environ else handler)
