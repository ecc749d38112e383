"""The clips that a run trains on: which can be used, their targets, and their weights."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ethio_lightning.config import Config
from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.data.shards import Shards
from ethio_lightning.errors import EthioError
from ethio_lightning.evaluate.system import Clip
from ethio_lightning.files import Json
from ethio_lightning.model.acoustic import AcousticModel
from ethio_lightning.model.encoder import MIN_SAMPLES
from ethio_lightning.text.languages import LANGUAGES, in_order
from ethio_lightning.text.policies import POLICIES
from ethio_lightning.text.vocabulary import frames_needed

_PLACE = ("shard", "offset", "size", "json_size", "samples", "target_frames")
_TAG_FRAMES = 2


def open_shards(config: Config) -> list[Shards]:
    folders = [Shards(Path(name)) for name in config.data.shards]
    for shards in folders:
        shards.verify(contents=False)
    return folders


def _codes(column: pa.ChunkedArray) -> NDArray[np.int64]:
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return np.asarray(encoded.indices, np.int64)


class Corpus:
    def __init__(self, config: Config, folders: Sequence[Shards]) -> None:
        self.config, self.folders = config, folders
        self.normalise = POLICIES[config.text.policy].for_training
        wanted = config.data.languages
        cached = ["audio_sha256"] if config.model.trained_layers is not None else []
        tables = [shards.select("train", wanted, [*_PLACE, *cached, *config.data.balance]) for shards in folders]
        self.folder_of_clip = np.repeat(np.arange(len(folders), dtype=np.int16), [len(table) for table in tables])
        self.table = pa.concat_tables(tables)
        self.languages = in_order(pc.unique(self.table["language"]).to_pylist())
        absent = [code for code in wanted if code not in self.languages]
        for shards, table in zip(folders, tables, strict=True):
            if absent or not len(table):
                lacking = f" in {', '.join(absent or wanted)}" if wanted else ""
                raise EthioError(f"{shards.folder} has no train clips{lacking}. It holds {shards.describe_splits()}.")
        self.validation: list[Clip] = [
            (shards, row) for shards in folders for row in shards.select("validation", self.languages).to_pylist()
        ]
        self.left_out: Counter[str] = Counter()
        self.usable = np.arange(len(self.table))
        self._samples = pc.fill_null(self.table["samples"], 0).to_numpy()

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self._samples[self.usable]

    def new_letters(self) -> set[str]:
        """The letters of languages other than the five."""
        new = [code for code in self.languages if code not in LANGUAGES]
        tables = [shards.select("train", new, ["text"]) for shards in self.folders] if new else []
        texts = (self.normalise(text) for table in tables for text in table["text"].to_pylist())
        return {letter for text in texts for letter in text} - {" "}

    def _place(self, position: int) -> Clip:
        return self.folders[int(self.folder_of_clip[position])], self.table.slice(position, 1).to_pylist()[0]

    def clip(self, index: int) -> Clip:
        return self._place(int(self.usable[index]))

    def target(self, model: AcousticModel, row: Json) -> list[int]:
        return model.vocabulary.encode(
            self.normalise(row["text"]), row["language"] if self.config.model.lid_token else None
        )

    def leave_out_unusable(self, model: AcousticModel) -> None:
        """Found before step 1, so that no loss is ever infinite or silently zeroed."""
        samples = self._samples
        frames = model.encoder.output_lengths(samples.clip(min=MIN_SAMPLES))
        most_needed = pc.fill_null(self.table["target_frames"], 0).to_numpy()
        unalignable = np.zeros(len(samples), bool)
        for position in np.flatnonzero((samples > 0) & (most_needed + _TAG_FRAMES > frames)).tolist():
            shards, place = self._place(position)
            unalignable[position] = frames_needed(self.target(model, shards.read_row(place))) > frames[position]
        faults = {
            "dead": samples == 0,
            "longer than data.max_seconds": samples > self.config.data.max_seconds * SAMPLE_RATE,
            "without text": most_needed == 0,
            "with more letters than frames": unalignable,
        }
        bad = np.zeros(len(samples), bool)
        for fault, found in faults.items():
            self.left_out += Counter({fault: int((found & ~bad).sum())})
            bad |= found
        self.usable = np.flatnonzero(~bad)
        # One or two in a handful of clips are no sign that something is wrong with them all.
        allowed = max(self.config.data.max_unusable * len(samples), 2)
        if not len(self.usable) or self.left_out["with more letters than frames"] > allowed:
            hint = ""
            if unalignable.any():
                shards, place = self._place(int(unalignable.argmax()))
                hint = (
                    f" The model gives {1 / model.encoder.frame_seconds:g} frames a second, too few for "
                    f"{shards.read_row(place)['id']!r} and its like. Check that the transcripts belong to their audio, "
                    "try model.adapter=false, or raise data.max_unusable."
                )
            raise EthioError(
                f"Too few of the {len(samples):,} train clips can be used: {self.describe_left_out()}.{hint}"
            )

    def describe_left_out(self) -> str:
        return ", ".join(f"{count:,} {fault}" for fault, count in self.left_out.items())

    def clips_per_epoch(self) -> float:
        """With `data.weights`, an epoch ends when any one folder has been gone through."""
        if not (shares := self.config.data.weights):
            return len(self.usable)
        sizes = np.bincount(self.folder_of_clip[self.usable], minlength=len(shares))
        return float((sizes * sum(shares) / shares)[sizes > 0].min())

    def weights(self) -> NDArray[np.float64] | None:
        """Within a folder and language, `data.balance` evens out groups. `data.weights` are the folders' shares."""
        data = self.config.data
        if not data.weights and not data.balance:
            return None
        folder = self.folder_of_clip[self.usable].astype(np.int64)
        weights = np.ones(len(folder))
        group = folder * len(self.languages) + _codes(self.table["language"])[self.usable]
        for column in sorted(data.balance):
            values = _codes(self.table[column])[self.usable]
            known = pc.is_valid(self.table[column]).to_numpy()[self.usable]
            subgroup = np.unique(group * (values.max() + 1) + values, return_inverse=True)[1]
            # Clips of unknown gender or speaker keep their share; the rest is dealt out evenly.
            even = known / np.bincount(subgroup)[subgroup]
            scale = np.bincount(group, weights * known) / np.bincount(group, even).clip(min=1e-9)
            weights, group = np.where(known, even * scale[group], weights), subgroup
        if data.weights:
            weights *= np.array(data.weights)[folder] / np.bincount(folder, weights)[folder]
        return weights
