"""W&B, as a mirror of `metrics.jsonl`. It runs on its own thread, so that nothing it does can hold training up."""

import logging
import netrc
import os
import queue
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ethio_lightning.config import WandbConfig, read_yaml
from ethio_lightning.errors import EthioError, first_line
from ethio_lightning.files import Json, read_log
from ethio_lightning.progress import say
from ethio_lightning.train.folder import RunFolder

_STEP = "trainer/global_step"


def _has_key() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    with suppress(OSError, netrc.NetrcParseError):
        return (
            urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
            in netrc.netrc(os.environ.get("NETRC")).hosts
        )
    return False


def choose_mode(wanted: str) -> str:
    """`auto` follows WANDB_MODE, and otherwise sends only for a user who has logged in."""
    if wanted == "auto":
        wanted = os.environ.get("WANDB_MODE") or ("online" if _has_key() else "disabled")
    return {"dryrun": "offline", "run": "online"}.get(wanted, wanted)


def _send(run: RunFolder, settings: WandbConfig, mode: str, rows: Iterable[Json]) -> int:
    """Send the rows that the W&B run does not have yet, and count them."""
    if mode == "online" and not _has_key():
        raise EthioError("there is no API key; run `wandb login`, or set WANDB_API_KEY")
    for variable in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        os.environ.setdefault(variable, str(run.path.absolute() / "wandb" / "staging"))
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb
    from lightning.pytorch.loggers import WandbLogger

    logging.getLogger("wandb").propagate = False
    facts, sent = run.read_facts(), 0
    logger = WandbLogger(
        name=run.path.absolute().name,
        save_dir=run.path,
        id=facts["wandb_id"],
        project=settings.project,
        entity=settings.entity,
        offline=mode == "offline",
        mode=mode,
        resume="allow" if mode == "online" else None,
        allow_val_change=True,
        config=read_yaml(run.config) | {"total_steps": facts["total_steps"]},
        settings=wandb.Settings(console="off", silent=True, disable_git=True, save_code=False),
    )
    # Lightning always passes this setting, which W&B has dropped and warns about.
    logger._wandb_init.pop("anonymous", None)
    try:
        tracked: Any = logger.experiment
        first = None
        for row in rows:
            if first is None:
                # A resumed run starts after the server's last step, which the client tells only after a first `log`.
                tracked.log({}, step=row["step"], commit=False)
                first = tracked.step
            if row["step"] >= first:
                values = {name: value for name, value in row.items() if value not in (None, []) and name != "step"}
                if shown := values.get("probe/transcripts"):
                    values["probe/transcripts"] = wandb.Table(list(shown[0]), [list(clip.values()) for clip in shown])
                tracked.log(values | {_STEP: row["step"]}, step=row["step"], commit=True)
                sent += 1
        tracked.finish()
    finally:
        with suppress(Exception):
            wandb.teardown()
    return sent


class Mirror:
    def __init__(self, run: RunFolder, settings: WandbConfig) -> None:
        self._rows: queue.Queue[Json | None] = queue.Queue()
        self._run = run
        self._thread = threading.Thread(target=self._work, args=(settings, choose_mode(settings.mode)), daemon=True)
        if choose_mode(settings.mode) != "disabled":
            self._thread.start()

    def _work(self, settings: WandbConfig, mode: str) -> None:
        try:
            _send(self._run, settings, mode, iter(self._rows.get, None))
        except Exception as error:
            say(
                f"W&B is off from here ({first_line(error)}). Training goes on; "
                f"`ethio sync {self._run.path}` catches up."
            )

    def send(self, row: Json) -> None:
        if self._thread.is_alive():
            self._rows.put(dict(row))

    def close(self, patience: float) -> None:
        if self._thread.is_alive():
            self._rows.put(None)
            self._thread.join(patience)
        if self._thread.is_alive():
            say(f"W&B has not finished sending. `ethio sync {self._run.path}` catches up.")


def sync_run(run: RunFolder, *, offline: bool) -> int:
    """`ethio sync`: one W&B run from `metrics.jsonl`, however many attempts made it."""
    run.read_facts()
    mode = "offline" if offline or choose_mode("auto") == "offline" else "online"
    try:
        return _send(run, WandbConfig(**read_yaml(run.config)["wandb"]), mode, read_log(run.metrics))
    except Exception as error:
        raise EthioError(f"W&B did not take {run.path}: {first_line(error)}.") from error
