"""Real `ethio` processes, forked from a server that has done the slow imports."""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

from tests.support import Outcome, free_port

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preload"])


def _main(arguments, env, log, file_limit, prepare):
    os.setsid()
    os.environ.update(env)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(log / name, os.O_WRONLY | os.O_APPEND), descriptor)
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    if prepare:
        prepare()
    from ethio_lightning.cli import main

    sys.argv = ["ethio", *arguments]
    sys.exit(main())


class Command:
    def __init__(self, *arguments, env=None, file_limit=None, prepare=None):
        self._folder = tempfile.TemporaryDirectory()
        self.log = Path(self._folder.name)
        for name in ("out", "err"):
            (self.log / name).touch()
        self.process = _CONTEXT.Process(
            target=_main, args=([*map(str, arguments)], env or {}, self.log, file_limit, prepare), daemon=True
        )
        self.process.start()

    def send(self, number):
        """To the whole process group, as Slurm does."""
        if self.process.is_alive():
            os.killpg(self.process.pid, number)

    def wait(self, seconds=240):
        self.process.join(seconds)
        self.send(signal.SIGKILL)
        return Outcome(self.process.exitcode, (self.log / "out").read_text(), (self.log / "err").read_text())

    def succeeds(self):
        outcome = self.wait()
        assert outcome.status == 0, outcome.err
        return outcome


def ranks(count, *arguments, env=None, prepare=None):
    """The processes of one job, told what torchrun would tell them."""
    job = {
        "TORCHELASTIC_RUN_ID": "test",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "GROUP_RANK": "0",
    }
    job |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)} | (env or {})
    return [
        Command(*arguments, env=job | {"RANK": str(rank), "LOCAL_RANK": str(rank)}, prepare=prepare)
        for rank in range(count)
    ]


def run_ranks(count, *arguments):
    return [command.succeeds() for command in ranks(count, *arguments)]
