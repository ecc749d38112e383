"""`ethio lm --tune`: choosing each language's weights on the validation split."""

from functools import cache
from pathlib import Path

from ethio_lightning.data.shards import Shards
from ethio_lightning.decode.lm.store import LanguageModels, Weights
from ethio_lightning.decode.recognizer import Recognizer
from ethio_lightning.decode.windows import windows
from ethio_lightning.progress import Bar
from ethio_lightning.score.counts import Scored, totals
from ethio_lightning.score.display import percent

MOST_CLIPS = 300
_STEPS = ((0.2, 0), (-0.2, 0), (0, 0.5), (0, -0.5), (0.2, 0.5), (-0.2, -0.5))


def _tune(recognizer: Recognizer, models: LanguageModels, shards: Shards, language: str) -> str:
    clips = [
        row for row in shards.select("validation", [language]).to_pylist() if row["samples"] and row["text"].strip()
    ]
    if not clips:
        return f"{language}: no validation clips, so its weights stay as they were"
    clips = clips[:: -(-len(clips) // MOST_CLIPS)]
    heard = []
    with Bar(f"Listening to {language}", len(clips)) as bar:
        for clip in clips:
            heard.append(list(recognizer.hear(enumerate(windows([shards.read(clip)])))))
            bar.advance()

    @cache
    def scores(weights: Weights | None) -> dict:
        # A recognizer remembers its searches, so each trial gets its own.
        models.weights[language] = weights or Weights()
        trial = Recognizer(recognizer.backend, models if weights else None)
        texts = [" ".join(trial.decode(window, found, language).text for _, window, found in parts) for parts in heard]
        rows = [
            {"language": language, "reference": clip["text"], "hypothesis": text}
            for clip, text in zip(clips, texts, strict=True)
        ]
        return totals(Scored.under("faithful", rows).counts)

    best, previous = Weights(), None
    while best != previous:
        previous = best
        near = [
            Weights(round(best.lm + lm, 2), best.letter_bonus + bonus) for lm, bonus in _STEPS if best.lm + lm > -0.01
        ]
        best = min([best, *near], key=lambda weights: (scores(weights)["wer"] or 0) + (scores(weights)["cer"] or 0))
    before, after = scores(None), scores(best)
    models.store_weights(language, best, {"clips": len(clips), "wer": after["wer"], "cer": after["cer"]})
    return (
        f"{language}: weight {best.lm:g}, letter bonus {best.letter_bonus:g}. "
        f"On {len(clips)} validation clips, under the "
        f"faithful policy, WER {percent(before['wer'])} to {percent(after['wer'])}%, "
        f"CER {percent(before['cer'])} to {percent(after['cer'])}%"
    )


def tune_lm(folder: Path, model: str, shards_folder: Path) -> str:
    """Climbs from the defaults to the lowest WER + CER."""
    models, shards = LanguageModels(folder), Shards(shards_folder)
    shards.require("validation", list(models.languages))
    recognizer = Recognizer.load(model)
    return "\n".join(_tune(recognizer, models, shards, language) for language in models.languages)
