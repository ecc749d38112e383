import itertools
import math
from collections import defaultdict

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethio_lightning import Recognizer
from ethio_lightning.decode.formats import cues, render
from ethio_lightning.decode.lm.beam import Guide, beam_search
from ethio_lightning.decode.lm.ngram import END, UNSEEN, NGram
from ethio_lightning.decode.lm.store import LanguageModels, Weights
from ethio_lightning.decode.transcript import Segment, Transcript, Word
from ethio_lightning.decode.windows import windows
from ethio_lightning.text.vocabulary import Vocabulary

VOCABULARY = Vocabulary.published()
NOISE = np.random.default_rng(0).normal(0, 0.1, 16000).astype(np.float32)


class Scripted:
    """A backend that gives the frames it is told to. `a/b` is a frame in which b is a close second."""

    vocabulary, frame_seconds, batch_seconds, batches_at_once = VOCABULARY, 0.04, 0, 1

    def __init__(self, frames):
        self.scores = np.full((len(frames.split()), len(VOCABULARY.tokens)), -20, np.float32)
        for scores, frame in zip(self.scores, frames.replace("_", "[PAD]").split(), strict=True):
            for token, probability in zip(frame.split("/"), (0.6, 0.4), strict=False):
                scores[VOCABULARY.ids[token]] = math.log(probability)

    def log_probabilities(self, clips):
        return [self.scores]


@pytest.fixture
def lm(ethio, tmp_path):
    (tmp_path / "orm.txt").write_text("Homa mana.\nmana nama\nhoma mana\nnama mana guddaa\n")
    (tmp_path / "sid.txt").write_text("mane manchu\nmane\n")
    ethio("lm", tmp_path / "orm.txt", tmp_path / "sid.txt", "--out", tmp_path / "lm")
    return LanguageModels(tmp_path / "lm")


def test_doubled_letters_survive_and_tags_stay_out_of_the_text(lm):
    for models in (None, lm):
        transcript = Recognizer(Scripted("[ORM] | h o o _ o m a _ a [AMH]"), models).transcribe(NOISE)
        assert (transcript.language, transcript.words) == ("orm", [Word("hoomaa", 0.08, 0.44, 0.6)])


def test_the_lm_of_the_predicted_or_forced_language_decides(lm):
    frames = "| m a n i/a | z q x"
    assert Recognizer(Scripted(f"[ORM] {frames}")).transcribe(NOISE).text == "mani zqx"
    assert Recognizer(Scripted(f"[ORM] {frames}"), lm).transcribe(NOISE).text == "mana zqx"
    assert Recognizer(Scripted(f"[WAL] {frames}"), lm).transcribe(NOISE).text == "mani zqx"
    assert Recognizer(Scripted("[ORM] | m a n a/e"), lm).transcribe(NOISE, "sid").text == "mane"
    assert Recognizer(Scripted("[ORM] | a/ሰ")).transcribe(NOISE, "Amharic").text == "ሰ"
    assert lm.count_known(["HOMA, mana!", "mana homa"], "orm") == 1


def test_terms_are_favoured_only_when_whole():
    assert Recognizer(Scripted("d/t o l a a n"), terms=["Tola"]).transcribe(NOISE).text == "tolan"
    assert Recognizer(Scripted("d/t o l o"), terms=["Tola"]).transcribe(NOISE).text == "dolo"


def test_an_lm_folder_is_not_overwritten(ethio, lm, tmp_path):
    ethio("lm", tmp_path / "orm.txt", "--out", lm.folder, fails="has orm already")
    (tmp_path / "news.txt").write_text("ሰላም")
    ethio("lm", tmp_path / "news.txt", "--out", lm.folder, fails="Pass --language")
    (tmp_path / "news.txt").write_text("ሰላም ኣብ ገዛ እዩ\n" * 20)
    assert ethio("lm", tmp_path / "news.txt", "--out", lm.folder).out.startswith("tir: ")


@given(st.integers(1, 6), st.integers(0, 10**6))
def test_without_an_lm_a_wide_beam_finds_the_most_probable_text(frames, seed):
    probabilities, totals = np.random.default_rng(seed).dirichlet(np.ones(3), frames), defaultdict(float)
    for path in itertools.product(range(3), repeat=frames):
        totals[tuple(token for token, _ in itertools.groupby(path) if token != 2)] += probabilities[
            range(frames), path
        ].prod()
    guide = Guide(Vocabulary(("|", "a", "[PAD]"), blank=2, space=0), "orm", None, Weights())
    for prune in (False, True):
        assert tuple(beam_search(np.log(probabilities).astype(np.float32), 2, guide, 1000, prune=prune)) == max(
            totals, key=totals.get
        )


@given(st.lists(st.text("abc ", min_size=1, max_size=30), min_size=1, max_size=30), st.integers(1, 6))
def test_each_contexts_probabilities_sum_to_one(sentences, order):
    model = NGram.build(sentences, order)
    symbols = [END, UNSEEN, *map(model.symbol, model.alphabet)]
    for context in range(len(model.keys)):
        assert sum(math.exp(model.step(context, symbol)[0]) for symbol in symbols) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("level", [0, 1e-4, 3e-3])
def test_silence_and_hiss_give_no_text(level):
    assert Recognizer(Scripted("a b")).transcribe(NOISE * 10 * level).text == ""


@pytest.mark.parametrize("pauses", [True, False])
def test_windows_own_every_moment_once(pauses):
    samples = np.random.default_rng(0).normal(0, 0.1, 200 * 16000).astype(np.float32)
    samples.reshape(-1, 8 * 16000)[:, :12000] *= 0.01 if pauses else 1
    edge = 0.0
    for window in windows(np.array_split(samples, 37)):
        first = round(window.start * 16000)
        assert np.array_equal(window.samples, samples[first : first + len(window.samples)])
        assert len(window.samples) <= 30 * 16000
        assert max(window.start, window.owns[0]) == pytest.approx(edge, abs=1e-3)
        assert not pauses or edge % 8 < 0.75
        edge = min(window.start + len(window.samples) / 16000, window.owns[1])
    assert edge == 200


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_subtitles_are_readable_and_ffmpeg_reads_them(tmp_path, kind):
    words = [
        Word("<b>&" if number == 3 else "ተማሪዎቹ", 3590 + number * 0.4, 3590.3 + number * 0.4, 1) for number in range(60)
    ]
    transcript = Transcript((Segment(tuple(words), "amh", 3590, 3614),))
    made = list(cues(transcript))
    assert " ".join(line for _, _, lines in made for line in lines) == transcript.text
    assert all(end - start <= 7 and len(lines) <= 2 and max(map(len, lines)) <= 42 for start, end, lines in made)
    (tmp_path / f"a.{kind}").write_text(text := render(transcript, kind, "a"))
    assert "<b>" not in text
    with av.open(tmp_path / f"a.{kind}") as container:
        assert [packet.pts / 1000 for packet in container.demux() if packet.size] == pytest.approx(
            [start for start, _, _ in made]
        )
