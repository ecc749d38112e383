"""`ethio transcribe`: files and folders, to standard output or to a file each."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from ethio_lightning.data.audio import audio_files
from ethio_lightning.decode.formats import SUFFIXES, render
from ethio_lightning.decode.recognizer import Recognizer
from ethio_lightning.errors import EthioError
from ethio_lightning.files import write_text
from ethio_lightning.progress import Bar, say


def _targets(sources: Sequence[Path], out: Path | None, suffix: str) -> dict[Path, Path | None]:
    """Each recording and the file for its transcript, in the folder structure that it came in."""
    names: dict[Path, Path] = {}
    for source in sources:
        found = audio_files(source) if source.is_dir() else [source]
        if not found:
            raise EthioError(f"{source} holds no audio files.")
        names |= {path: path.relative_to(source if source.is_dir() else source.parent) for path in found}
    if out is None:
        return dict.fromkeys(names)
    owners: dict[Path, Path] = {}
    for path, name in names.items():
        target = out / name.with_suffix(suffix)
        target = out / f"{name}{suffix}" if target in owners else target
        if target in owners:
            raise EthioError(f"{path} and {owners[target]} would both be written to {target}. Transcribe them apart.")
        owners[target] = path
    return {path: target for target, path in owners.items()}


def transcribe_files(
    load: Callable[[], Recognizer], sources: Sequence[Path], kind: str, language: str | None, out: Path | None
) -> int:
    """The number of files that failed. Each is reported, and the rest go on."""
    targets = _targets(sources, out, SUFFIXES[kind])
    if out is None and len(targets) > 1 and kind in {"srt", "vtt"}:
        raise EthioError(f"Subtitles for {len(targets)} recordings need a file each. Add --out FOLDER.")
    if not any(path.exists() for path in targets):
        raise EthioError(f"There is no file {next(iter(targets))}.")
    recognizer = load()
    language, failures = recognizer.known_language(language), 0
    with Bar(
        "Transcribing", len(targets), visible=len(targets) > 1 and not (out is None and sys.stdout.isatty())
    ) as bar:
        for path, target in targets.items():
            try:
                if target and target.exists():
                    say(f"{target} is there already, and is kept.")
                    continue
                text = render(recognizer.transcribe(path, language), kind, str(path))
            except EthioError as error:
                say(f"ethio: {error}")
                failures += 1
                continue
            finally:
                bar.advance()
            if target:
                write_text(target, text)
            else:
                print(f"{path}\t{text}" if kind == "text" and len(targets) > 1 else text, end="", flush=True)
    return failures
