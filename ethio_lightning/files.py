"""Writing files so that a kill or a full disk never leaves half of one."""

import fcntl
import hashlib
import json
import os
import shutil
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ethio_lightning.errors import EthioError

type Json = dict[str, Any]


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in an error of the disk, which `write` and `fsync` leave out."""
    try:
        yield
    except OSError as error:
        raise EthioError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. "
            "Free some space or fix the permissions, then run the same command again."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name beside `path`. What is written there, a file or a new folder, takes its place whole."""
    draft = path.with_name(f".{path.name}.draft")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove(draft)
        try:
            yield draft
            for written in [*draft.rglob("*"), draft]:
                sync(written)
            draft.replace(path)
            sync(path.parent)
        finally:
            _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def share_like_its_folder(path: Path) -> None:
    """For a file that a library wrote for its owner alone, as safetensors and onnx do."""
    path.chmod(path.parent.stat().st_mode & 0o666)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Json) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2, allow_nan=False) + "\n")


def json_line(row: Json) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"


def write_jsonl(path: Path, rows: Iterable[Json]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(map(json_line, rows))


def read_json(path: Path) -> Json:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise EthioError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise EthioError(f"{path} must hold a JSON object.")
    return value


def read_log(path: Path) -> Iterator[Json]:
    """The rows of a JSONL file that we append to, without the half line that a kill may leave."""
    if path.exists():
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n"):
                    try:
                        yield json.loads(line)
                    except ValueError as error:
                        raise EthioError(f"{path}, line {number} is damaged. Delete that line.") from error


def append_log(path: Path, rows: Iterable[Json]) -> None:
    with writing(path), path.open("a", encoding="utf-8") as file:
        file.writelines(map(json_line, rows))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object) -> str:
    """The SHA-256 of plain data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def claim(folder: Path, name: str = ".lock", *, wait: bool = False) -> Iterator[None]:
    """Be the only live process that writes `folder`. The kernel frees the claim of a dead one."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / name).open("a+b", buffering=0)
    with file:
        try:
            # Not flock, which GPFS keeps to one node.
            fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError, PermissionError:
            file.seek(0)
            holder = file.read().decode(errors="replace") or "another process"
            raise EthioError(f"{folder} is in use by {holder}. Wait for it, or choose another folder.") from None
        job = os.environ.get("SLURM_JOB_ID")
        with writing(folder):
            file.truncate(0)
            file.write((f"Slurm job {job}" if job else f"process {os.getpid()} on {socket.gethostname()}").encode())
        try:
            yield
        finally:
            file.truncate(0)
