"""Decoding held-out clips during training: the probe, and the validation that picks the best model."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import chain, zip_longest
from typing import override

import numpy as np
import torch

from ethio_lightning.data.plan import share_of_rank
from ethio_lightning.decode.recognizer import Recognizer
from ethio_lightning.evaluate.system import Clip, CtcSystem, run_system
from ethio_lightning.files import Json
from ethio_lightning.model.device import DTYPES
from ethio_lightning.model.inference import TorchBackend
from ethio_lightning.model.linear import prepared_weights
from ethio_lightning.progress import Bar, say
from ethio_lightning.score import strata
from ethio_lightning.score.counts import Scored, count_errors, totals
from ethio_lightning.score.display import percent
from ethio_lightning.score.summary import lid_accuracy
from ethio_lightning.signals import StopRequest
from ethio_lightning.text.languages import in_order
from ethio_lightning.text.policies import POLICIES
from ethio_lightning.train.cache import FeatureCache
from ethio_lightning.train.callback import StepCallback, is_due, on_any_rank
from ethio_lightning.train.module import CtcModule, warmup_steps

_LONG_VALIDATION_CLIPS = 1000
_BLANKS_ARE_NORMAL_UNTIL = 20


def balanced_subset(clips: Sequence[Clip], count: int | None) -> list[Clip]:
    """The languages in turn, each in an order that depends on nothing but its ids."""
    by_language = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: hashlib.sha256(clip[1]["id"].encode()).digest()):
        by_language[clip[1]["language"]].append(clip)
    in_turn = chain.from_iterable(zip_longest(*(by_language[code] for code in in_order(by_language))))
    return [clip for clip in in_turn if clip][: count or None]


class _Decoding(StepCallback):
    """Decodes as `ethio evaluate` does, spread over the ranks. It draws no random number."""

    def __init__(self, clips: Sequence[Clip], cache: FeatureCache | None, stop: StopRequest) -> None:
        self.clips, self.cache, self.stop = clips, cache, stop

    def decode(self, module: CtcModule) -> list[Json] | None:
        """Every clip's row, on every rank; None if any rank was told to stop. Resuming then does it again."""
        model, trainer = module.model, module.trainer
        lengths = np.array([row["samples"] or 0 for _, row in self.clips])
        share = share_of_rank(lengths, trainer.global_rank, trainer.world_size)
        backend = TorchBackend(model, module.precision, *([self.cache.for_samples] if self.cache else []))
        uncached = not self.cache or lengths.max() > self.cache.longest_samples
        unused = set() if uncached else model.frozen_modules()
        rows: list[Json] = []
        model.eval()
        with (
            prepared_weights(set(model.encoder.base.modules()) - unused, DTYPES[module.precision]),
            Bar(
                "Validating",
                len(share),
                visible=trainer.is_global_zero and len(share) > _LONG_VALIDATION_CLIPS,
                nested=True,
            ) as bar,
            closing(run_system(CtcSystem(Recognizer(backend)), (self.clips[place] for place in share))) as batches,
        ):
            for batch in batches:
                rows += batch
                bar.advance(len(batch))
                if self.stop.due():
                    break
        model.train()
        if on_any_rank(module, len(rows) < len(share))[0]:
            module.cut_short = True
            return None
        shares = [dict(zip(share, rows, strict=True))] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(shares, shares[0])
        merged = {position: row for found in shares for position, row in found.items()}
        return [merged[position] for position in range(len(self.clips))]


class Probe(_Decoding):
    """How language identification and each script are coming along, on a fixed subset of the validation split."""

    warned_of_blanks = False

    @override
    def finish_step(self, module: CtcModule) -> None:
        step, config = module.global_step, module.config
        if not step or not is_due(step, config.probe.every_steps) or "probe/wer" in module.record:
            return
        if (rows := self.decode(module)) is None:
            return
        scored, script = Scored.under(config.text.policy, rows), strata.scripts(rows)
        groups = scored.groups(lambda row: script[row["language"]]) | scored.groups(lambda row: row["language"])
        overall = totals(scored.counts)
        module.record |= {"probe/clips": len(rows), "probe/wer": overall["wer"], "probe/cer": overall["cer"]}
        module.record["probe/lid_accuracy"] = lid_accuracy(rows)
        for name in ["latin", "geez", *in_order(script)]:
            module.record[f"probe/wer_{name}"] = totals(scored.counts[groups[name]])["wer"] if name in groups else None
        shown = ("id", "language", "predicted_language", "reference", "hypothesis")
        module.record["probe/transcripts"] = [
            {name: row.get(name) for name in shown} for row in rows[: config.probe.transcripts]
        ]
        late = step >= max(
            2 * warmup_steps(module.total_steps, config.train.warmup), module.total_steps // 5, _BLANKS_ARE_NORMAL_UNTIL
        )
        if late and not any(scored.hypotheses) and not self.warned_of_blanks and module.trainer.is_global_zero:
            self.warned_of_blanks = True
            say(
                f"At step {step}, well after warm-up, the model still writes nothing but blanks. "
                f"If that lasts, train.lr={config.train.lr:g} is probably too high or too low."
            )


class Validation(_Decoding):
    """Scores the whole split by 0.5 WER + 0.5 CER, on text as the model is trained to write it."""

    def __init__(
        self, clips: Sequence[Clip], cache: FeatureCache | None, stop: StopRequest, offer: Callable[[Json], None]
    ) -> None:
        super().__init__(clips, cache, stop)
        self.offer = offer

    @override
    def finish_step(self, module: CtcModule) -> None:
        step, config = module.global_step, module.config
        due = step == module.total_steps or is_due(step, config.validate.every_steps)
        if not step:
            # A trained model competes too, so that adapting never ends worse than it began.
            due = config.model.keep_head and bool(self.clips)
        if not due or "validation/score" in module.record:
            return
        standing: Json = {"step": step, "score": None}
        if self.clips:
            if (rows := self.decode(module)) is None:
                return
            normalise = POLICIES[config.text.policy].for_training
            found = totals(
                count_errors([normalise(row["reference"]) for row in rows], [row["hypothesis"] for row in rows])
            )
            if found["words"]:
                standing |= {"score": (found["wer"] + found["cer"]) / 2, "wer": found["wer"], "cer": found["cer"]}
        if step:
            module.record |= {f"validation/{name}": value for name, value in standing.items() if name != "step"}
        if module.trainer.is_global_zero and not module.divergence():
            if standing["score"] is not None:
                say(f"Step {step}: validation WER {percent(standing['wer'])}%, CER {percent(standing['cer'])}%")
            self.offer(standing)
