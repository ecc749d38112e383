"""What a corpus holds, and what in it is likely to mislead."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ethio_lightning.data import SAMPLE_RATE
from ethio_lightning.data.record import SPLITS
from ethio_lightning.data.shards import REJECTED, Shards
from ethio_lightning.files import Json, read_log
from ethio_lightning.text import faithful
from ethio_lightning.text.languages import in_order, script_of_language, script_of_text
from ethio_lightning.text.vocabulary import CHARACTERS

SILENT_DB, CLIPPED_SHARE, FRAMES_PER_SECOND = -60, 0.01, 25
_COLUMNS = ("id", "text", "speaker", "gender", "samples", "target_frames", "audio_sha256", "level_db", "clipped")
_EXAMPLES = 3


@dataclass(frozen=True)
class Finding:
    kind: str
    items: list[str]
    """Clip ids, or the speakers or characters concerned."""

    def __str__(self) -> str:
        more = ", ..." if len(self.items) > _EXAMPLES else ""
        return f"{self.kind}: {len(self.items):,} ({', '.join(self.items[:_EXAMPLES])}{more})"


def read_clips(shards: Shards) -> list[Json]:
    return [row for row in shards.select(columns=_COLUMNS).to_pylist() if row["samples"]]


def hours(clips: Sequence[Json]) -> list[list[str]]:
    """The paper's Table 2, with its header."""
    samples: Counter[tuple[str, str, str]] = Counter()
    for clip in clips:
        for gender in (clip["gender"] or "unknown", "all"):
            samples[clip["split"], gender, clip["language"]] += clip["samples"]
    languages = in_order(language for _, _, language in samples)
    splits = sorted({split for split, _, _ in samples}, key=lambda split: ((*SPLITS, split).index(split), split))
    genders = sorted({gender for _, gender, _ in samples} - {"all"}, key=lambda gender: (gender != "male", gender))
    return [["Hours", "Gender", *languages]] + [
        [split, gender, *(f"{samples[split, gender, code] / SAMPLE_RATE / 3600:.2f}" for code in languages)]
        for split in splits
        for gender in [*(genders if len(genders) > 1 else []), "all"]
    ]


def _in_several_splits(clips: Sequence[Json], key: Callable[[Json], str | None], shown: str) -> list[str]:
    keys = [key(clip) for clip in clips]
    splits = defaultdict(set)
    for clip, value in zip(clips, keys, strict=True):
        splits[value].add(clip["split"])
    shared = (clip for clip, value in zip(clips, keys, strict=True) if value and len(splits[value]) > 1)
    return list(dict.fromkeys(clip[shown] for clip in shared if clip["split"] != "train"))


def _findings(clips: Sequence[Json]) -> Iterator[Finding]:
    def ids(test: Callable[[Json], object]) -> list[str]:
        return [clip["id"] for clip in clips if test(clip)]

    def sentence(clip: Json) -> str:
        return faithful.for_scoring(clip["text"], clip["language"])

    yield Finding("Speakers in more than one split", _in_several_splits(clips, lambda clip: clip["speaker"], "speaker"))
    yield Finding(
        "Held-out clips whose audio is in another split",
        _in_several_splits(clips, lambda clip: clip["audio_sha256"], "id"),
    )
    yield Finding("Held-out clips whose sentence is in another split", _in_several_splits(clips, sentence, "id"))
    yield Finding("Silent clips", ids(lambda clip: clip["level_db"] < SILENT_DB))
    yield Finding("Clipped audio", ids(lambda clip: clip["clipped"] > CLIPPED_SHARE))
    yield Finding("Clips without text", ids(lambda clip: not clip["target_frames"]))
    yield Finding(
        "Text too long for its audio",
        ids(lambda clip: clip["target_frames"] > FRAMES_PER_SECOND * clip["samples"] / SAMPLE_RATE),
    )
    scripts = {
        code: script_of_language(code, (clip["text"] for clip in clips if clip["language"] == code))
        for code in {clip["language"] for clip in clips}
    }
    yield Finding(
        "Text in the wrong script",
        ids(lambda clip: script_of_text(clip["text"]) not in {None, scripts[clip["language"]]}),
    )
    words = {word for clip in clips for word in clip["text"].split()}
    foreign = set(faithful.for_training(" ".join(words))) - set(CHARACTERS)
    yield Finding("Characters that the published vocabulary lacks", sorted(foreign))


def findings(shards: Shards, clips: Sequence[Json]) -> list[Finding]:
    rejected = [f"{entry['row']['id']}: {entry['reason']}" for entry in read_log(shards.folder / REJECTED)]
    return [found for found in (Finding(f"Clips set aside in {REJECTED}", rejected), *_findings(clips)) if found.items]
