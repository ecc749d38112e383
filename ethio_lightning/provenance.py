"""Which code and which machine produced a result. Nothing here names a path, a user or a host."""

import json
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path

from ethio_lightning import __version__
from ethio_lightning.files import Json, digest, sha256

_PACKAGE = Path(__file__).parent


def _git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=_PACKAGE, capture_output=True, text=True, check=True).stdout.strip()


@cache
def commit() -> str:
    """The commit, with a digest of the source where that differs from it or where there is no commit to name."""
    source = "source-" + digest([sha256(path) for path in sorted(_PACKAGE.rglob("*.py"))])[:16]
    if (_PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            return _git("rev-parse", "HEAD") + (f"+{source}" if _git("status", "--porcelain", ".") else "")
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("ethio-lightning").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return source


def code() -> Json:
    return {"package_version": __version__, "commit": commit()}


def operating_system() -> str:
    return f"{platform.system()} {platform.release().split('-')[0]} {platform.machine()}"


def power_state() -> str | None:
    """None where the system does not say."""
    supplies = Path("/sys/class/power_supply")
    if not supplies.parent.is_dir():
        return None
    return (
        "battery"
        if any(status.read_text().strip() == "Discharging" for status in supplies.glob("BAT*/status"))
        else "mains"
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
