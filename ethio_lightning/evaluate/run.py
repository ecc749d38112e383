"""`ethio evaluate`. Each rank appends its own rows, and whichever finishes last merges them by id."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ethio_lightning import hub, provenance
from ethio_lightning.config import precision_name
from ethio_lightning.data.plan import share_of_rank
from ethio_lightning.data.shards import Shards
from ethio_lightning.decode.recognizer import Recognizer
from ethio_lightning.errors import EthioError
from ethio_lightning.evaluate import network
from ethio_lightning.evaluate.method import describe_corpus, method_digest
from ethio_lightning.evaluate.result import FORMAT_VERSION, ROWS, SCORES, SYSTEM, write_result
from ethio_lightning.evaluate.system import CtcSystem, System, run_system
from ethio_lightning.files import Json, append_log, claim, read_json, read_log, write_json, write_jsonl
from ethio_lightning.progress import Bar, say
from ethio_lightning.ranks import Rank
from ethio_lightning.signals import StopRequest

_PARTS = ".parts"
_MAY_DIFFER = ("started_at", "power_state", "name")


class StoppedError(Exception):
    """A signal ended the evaluation early. Its rows so far are kept."""


@dataclass(frozen=True)
class Request:
    model: str
    shards: Path
    out: Path
    split: str = "test"
    languages: Sequence[str] = ()
    device: str = "auto"
    precision: str = "auto"
    lm: Path | None = None
    terms: Sequence[str] = ()
    name: str | None = None
    method: Path | None = None
    latency_clips: int = 20
    """Where clips run in batches, each rank first times this many alone, after its cold call."""


def load_system(request: Request, languages: Sequence[str]) -> System:
    folder = hub.model_folder(request.model)
    kind = str(read_json(folder / "config.json").get("model_type"))
    if not (kind == "whisper" or kind.startswith("seamless_m4t") or hub.has_language_adapters(folder)):
        options = {"device": request.device, "precision": request.precision}
        return CtcSystem(Recognizer.load(folder, lm=request.lm, terms=request.terms, **options))
    if request.lm or request.terms:
        raise EthioError(f"--lm and --terms are for CTC models with one vocabulary, and {request.model} is not one.")
    from ethio_lightning.evaluate import baselines

    device, precision = request.device, precision_name(request.precision)
    if hub.has_language_adapters(folder):
        return baselines.Mms(request.model, languages, device, precision)
    return (baselines.Whisper if kind == "whisper" else baselines.Seamless)(folder, device, precision)


def _describe(request: Request, system: System, shards: Shards, clips: Sequence[Json], corpus: Json) -> Json:
    path = Path(request.model).absolute()
    name = (path.parent if path.name == "model" else path).name if path.is_dir() else request.model
    overlap = None
    if isinstance(system, CtcSystem) and (lm := system.recognizer.lm):
        overlap = sum(
            lm.count_known((clip["text"] for clip in clips if clip["language"] == code), code)
            for code in corpus["languages"]
        )
    return {
        "format_version": FORMAT_VERSION,
        "name": request.name or name + (" + LM" if request.lm else ""),
        **provenance.code(),
        "os": provenance.operating_system(),
        **system.describe(),
        "capture": shards.manifest["capture"],
        "power_state": provenance.power_state(),
        "training": read_json(hub.model_folder(request.model) / "config.json").get("ethio"),
        "corpus": corpus,
        "sentences_in_lm": overlap,
        "method_digest": method_digest(request.method, corpus),
        "started_at": provenance.now(),
    }


def _begin(out: Path, description: Json) -> None:
    if not (out / SYSTEM).exists():
        if (out / ROWS).exists() or (out / SCORES).exists():
            raise EthioError(f"{out} holds rows or scores of something else. Choose another --out.")
        write_json(out / SYSTEM, description)
    earlier = read_json(out / SYSTEM)
    if changed := [key for key, value in description.items() if key not in _MAY_DIFFER and earlier.get(key) != value]:
        raise EthioError(
            f"{out} holds an evaluation with another {', '.join(changed)}, and the two must not be mixed. "
            "Choose another --out, or delete it first."
        )


def _entries(out: Path) -> list[Json]:
    return [entry for part in sorted((out / _PARTS).glob("*.jsonl")) for entry in read_log(part)]


def _merge(out: Path, clips: Sequence[Json]) -> Json | None:
    entries = _entries(out)
    rows = {entry["row"]["id"]: entry["row"] for entry in entries}
    if len(rows) < len(clips):
        return None
    sent: Counter[str] = Counter()
    for entry in entries:
        sent.update(entry["sent"])
    observed = {"finished_offline": not sent, "destinations": dict(sent), "bytes_sent": sent.total()}
    system = read_json(out / SYSTEM) | {"network": observed | {"blind_spots": network.BLIND_SPOTS}}
    scores = write_result(out, system, [rows[clip["id"]] for clip in clips])
    shutil.rmtree(out / _PARTS, ignore_errors=True)
    return scores


def evaluate(request: Request, stop: StopRequest | None = None, system: System | None = None) -> Json | None:
    """The scores, on the rank that finishes the work; None on the others."""
    out, rank, stop = request.out, Rank.of_this_process(), stop or StopRequest()
    shards = Shards(request.shards)
    shards.verify(contents=False)
    clips = shards.require(request.split, request.languages)
    corpus = describe_corpus(shards, request.split, clips)
    method_digest(request.method, corpus)
    system = system or load_system(request, corpus["languages"])
    description = _describe(request, system, shards, clips, corpus)
    if description["sentences_in_lm"] is not None and rank.index == 0:
        say(f"{description['sentences_in_lm']} of the {len(clips)} {request.split} sentences occur in the LM's text.")
    part = out / _PARTS / f"{rank.index}.jsonl"
    with claim(out, wait=True):
        _begin(out, description)
        if (out / SCORES).exists():
            return read_json(out / SCORES) if rank.index == 0 else None
        done = {entry["row"]["id"] for entry in _entries(out)}
        lengths = np.array([clip["samples"] or 0 for clip in clips])
        share = [clips[position] for position in share_of_rank(lengths, rank.index, rank.world_size)]
        # By language, for systems that switch adapters; then in no order of length, so that the timed clips are
        # typical.
        todo = sorted(
            (clip for clip in share if clip["id"] not in done),
            key=lambda clip: (clip["language"], hashlib.sha256(clip["id"].encode()).digest()),
        )
    if done and rank.index == 0:
        say(f"Going on after {len(done):,} clips.")
    if todo:
        with (
            claim(part.parent, f".lock-{rank.index}"),
            network.observing() as sent,
            Bar("Evaluating", len(share), len(share) - len(todo), visible=rank.index == 0) as bar,
        ):
            write_jsonl(part, read_log(part))
            for rows in run_system(system, ((shards, clip) for clip in todo), request.latency_clips + 1):
                append_log(part, ({"row": row, "sent": {} if place else dict(sent)} for place, row in enumerate(rows)))
                sent.clear()
                bar.advance(len(rows))
                if stop.after_progress():
                    raise StoppedError
    with claim(out, wait=True):
        return None if (out / SCORES).exists() else _merge(out, clips)
