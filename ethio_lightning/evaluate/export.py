"""`ethio export`: the model card, and ONNX that has been compared with its source."""

import shutil
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ethio_lightning import hub
from ethio_lightning.data import DEMO_CORPUS, MAX_CLIP_SECONDS, SAMPLE_RATE
from ethio_lightning.data.audio import read_audio
from ethio_lightning.data.shards import Shards
from ethio_lightning.data.sources.parquet import Selection, folder_source
from ethio_lightning.decode.backend import ONNX_DESCRIPTION, Backend, Samples
from ethio_lightning.decode.onnx_backend import FORMAT_VERSION, GRAPHS, OnnxBackend, require_onnxruntime
from ethio_lightning.decode.recognizer import Recognizer
from ethio_lightning.errors import EthioError
from ethio_lightning.evaluate.card import MARK, model_card
from ethio_lightning.evaluate.result import Result
from ethio_lightning.files import digest, read_json, replacing, sha256, write_json, write_text
from ethio_lightning.progress import say
from ethio_lightning.score.counts import CHARACTER_ERRORS, CHARACTERS, count_errors

MOST_FP32_DIFFERENCE = 0.02
"""In probability, at any frame."""
MOST_INT8_CER = {"own clips": 0.05, "demo": 0.2}
"""Against the source's text. A model is unsure of the demo's synthetic speech, so there rounding changes more."""
_CLIPS = 12


def _sample_clips(shards: Path | None) -> list[Samples]:
    if shards is None:
        with folder_source(DEMO_CORPUS, Selection(splits=["test"])).parts[0].open() as part:
            clips = [read_audio(record.audio) for record in islice(part.records, 0, 7 * _CLIPS, 7)]
    else:
        opened = Shards(shards)
        rows = opened.select("validation").to_pylist() or opened.select().to_pylist()
        rows = [row for row in rows if 0 < (row["samples"] or 0) <= MAX_CLIP_SECONDS * SAMPLE_RATE]
        if not rows:
            raise EthioError(f"{shards} has no clip of at most {MAX_CLIP_SECONDS} s to compare on.")
        clips = [opened.read(row) for row in rows[:: -(-len(rows) // _CLIPS)]]
    # The graph was traced at one length, so a very short and a long clip are tried too.
    return [*clips, clips[0][: SAMPLE_RATE // 2], np.concatenate(clips)[: 20 * SAMPLE_RATE + 160]]


def compare(source: Backend, exported: OnnxBackend, clips: Sequence[Samples], most_cer: float) -> str:
    """What was found, or an error if the export does not do what its source does."""
    if exported.precision == "int8":
        texts = [[Recognizer(backend).transcribe(clip).text for clip in clips] for backend in (source, exported)]
        counts = count_errors(*texts).sum(axis=0)
        differing = counts[CHARACTER_ERRORS] / max(counts[CHARACTERS], 1)
        if differing > most_cer:
            raise EthioError(
                f"The int8 model differs from its source in {differing:.1%} of letters, so nothing was exported. "
                "Compare on your own speech with --shards, or pass --no-int8."
            )
        return f"int8 differs from the source in {differing:.1%} of letters."
    pairs = [(source.log_probabilities([clip])[0], exported.log_probabilities([clip])[0]) for clip in clips]
    gap = max(
        float(np.abs(np.exp(ours) - np.exp(theirs)).max()) if ours.shape == theirs.shape else 1.0
        for ours, theirs in pairs
    )
    if not gap <= MOST_FP32_DIFFERENCE:
        raise EthioError(
            f"The ONNX model's probabilities differ from its source's by {gap:.3f}, so nothing was exported."
        )
    return f"fp32 probabilities are within {gap:.1g} of the source's."


def _write_onnx(folder: Path, draft: Path, shards: Path | None, *, int8: bool) -> str:
    from ethio_lightning.model import onnx_export, store
    from ethio_lightning.model.inference import TorchBackend

    clips, model = _sample_clips(shards), store.load_model(folder)
    draft.mkdir()
    say("Writing fp32")
    onnx_export.write_fp32(model, draft / GRAPHS["32-true"])
    if int8:
        say("Writing int8")
        onnx_export.write_int8(draft / GRAPHS["32-true"], draft / GRAPHS["int8"])
    shutil.copyfile(folder / "config.json", draft / "config.json")
    model.encoder.extractor.save_pretrained(draft)
    graphs = {name: sorted(draft.glob(f"{file}*")) for name, file in GRAPHS.items()}
    description = {
        "format_version": FORMAT_VERSION,
        "digests": {name: digest([sha256(file) for file in files]) for name, files in graphs.items() if files},
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "frame_seconds": model.encoder.frame_seconds,
    }
    vocabulary = model.vocabulary
    write_json(
        draft / ONNX_DESCRIPTION,
        description | {"tokens": vocabulary.tokens, "blank": vocabulary.blank, "space": vocabulary.space},
    )
    say("Comparing with the source")
    most_cer = MOST_INT8_CER["own clips" if shards else "demo"]
    found = [
        compare(TorchBackend(model, "32-true"), OnnxBackend(draft, name), clips, most_cer)
        for name, files in graphs.items()
        if files
    ]
    return f"On {len(clips)} clips{'' if shards else ' of synthetic speech'}: {' '.join(found)}"


def export(
    model: str, onnx: Path | None, int8: bool, shards: Path | None, results: Sequence[Path], data_licence: str | None
) -> str:
    if onnx:
        require_onnxruntime("onnx", "onnxscript")
        if onnx.exists() and any(onnx.iterdir()):
            raise EthioError(f"{onnx} is not empty. Choose another --onnx, or delete it first.")
    elif not Path(model).is_dir():
        raise EthioError(f"A card is written into the model's folder, and {model} is not one.")
    folder = hub.model_folder(model)
    from ethio_lightning.model import store

    measured = [Result.read(path) for path in results]
    for path, result in zip(results, measured, strict=True):
        if result.system.get("model_digest") != store.weights_digest(folder):
            raise EthioError(f"{path} was measured on other weights than those of {model}. Evaluate this model.")
    facts = (
        read_json(folder / "config.json").get("ethio") or {"encoder": model},
        store.read_standing(folder),
        measured,
        data_licence,
    )
    if onnx is None:
        card = folder / "README.md"
        if card.exists() and MARK not in card.read_text(encoding="utf-8"):
            raise EthioError(f"{card} is someone's own text. Move it away first.")
        write_text(card, model_card(*facts))
        return f"Wrote {card}"
    with replacing(onnx.absolute()) as draft:
        comparison = _write_onnx(folder, draft, shards, int8=int8)
        write_text(draft / "README.md", model_card(*facts, [f"The scores are the source model's. {comparison}"]))
    return f"Wrote {onnx}. {comparison}"
