"""`ethio audit --model`: the clips whose transcripts are most likely wrong."""

from rapidfuzz.distance import Levenshtein

from ethio_lightning.data.shards import Shards
from ethio_lightning.decode.recognizer import Recognizer
from ethio_lightning.evaluate.system import CtcSystem, run_system
from ethio_lightning.progress import Bar
from ethio_lightning.score.counts import Scored
from ethio_lightning.score.display import percent


def suspects_text(model: str, shards: Shards, count: int) -> str:
    """Ranked by the share of letters on which the transcript and the model disagree."""
    clips = [(shards, row) for row in shards.select().to_pylist() if row["samples"]]
    system, rows = CtcSystem(Recognizer.load(model)), []
    with Bar("Listening", len(clips)) as bar:
        for batch in run_system(system, clips):
            rows += batch
            bar.advance(len(batch))
    scored = Scored.under("faithful", rows)
    shares = map(Levenshtein.normalized_distance, scored.references, scored.hypotheses)
    worst = sorted(zip(shares, rows, strict=True), key=lambda pair: -pair[0])[:count]
    lines = [
        f"{row['id']}\t{percent(share)}\t{' '.join(row['reference'].split())}\t{row['hypothesis']}"
        for share, row in worst
    ]
    return "\n".join(
        ["The transcripts that the model disagrees with most:", "id\tletters differing %\ttranscript\tmodel", *lines]
    )
