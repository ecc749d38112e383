"""The frozen method: what was decided before any system ran."""

from collections.abc import Sequence
from pathlib import Path

from ethio_lightning import provenance
from ethio_lightning.data.shards import Shards
from ethio_lightning.errors import EthioError, require_format
from ethio_lightning.evaluate.system import reference_row
from ethio_lightning.files import Json, digest, read_json, write_json
from ethio_lightning.score import strata
from ethio_lightning.text.languages import in_order

FORMAT_VERSION = 1


def describe_corpus(shards: Shards, split: str, clips: Sequence[Json]) -> Json:
    return {
        "name": shards.name,
        "digest": shards.digest,
        "split": split,
        "languages": in_order(clip["language"] for clip in clips),
        "clips": len(clips),
        "ids_digest": digest(sorted(clip["id"] for clip in clips)),
        "synthetic": shards.manifest["synthetic"],
    }


def freeze(folders: Sequence[Path], split: str, policy: str, out: Path) -> None:
    if out.exists():
        raise EthioError(f"{out} exists, and a frozen method is never rewritten. Choose another --out.")
    corpora = []
    names: Json = {}
    for shards in map(Shards, folders):
        clips = shards.require(split)
        corpora.append(describe_corpus(shards, split, clips))
        names |= strata.labels([reference_row(shards, clip) for clip in clips])
    method = {"format_version": FORMAT_VERSION, "frozen_at": provenance.now(), **provenance.code()}
    write_json(out, method | {"policy": policy, "corpora": corpora, "strata": list(names)})


def read_method(path: Path) -> Json:
    method = read_json(path)
    require_format(method.get("format_version"), FORMAT_VERSION, path)
    if "corpora" not in method:
        raise EthioError(f"{path} is not a method. Make one with `ethio freeze SHARDS --out {path.name}`.")
    return method


def covers(method: Json, corpus: Json) -> bool:
    return any(
        (frozen["digest"], frozen["split"]) == (corpus.get("digest"), corpus.get("split"))
        for frozen in method["corpora"]
    )


def method_digest(path: Path | None, corpus: Json) -> str | None:
    if path is None:
        return None
    if not covers(method := read_method(path), corpus):
        raise EthioError(f"{path} was frozen for other shards or another split. Freeze a method for these.")
    return digest(method)
