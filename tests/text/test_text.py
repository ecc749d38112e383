import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethio_lightning.errors import EthioError
from ethio_lightning.text import faithful, paper
from ethio_lightning.text.folds import FOLDS
from ethio_lightning.text.languages import language_code
from ethio_lightning.text.vocabulary import CHARACTERS, LONG_SOUNDS, Vocabulary
from tests.support import OUTSIDE_DATA, jsonl, needs_outside_data

texts = st.text("abAé ሰላሐዐ፡።፣'\"’ʼ`:,.-(3\n\u200b", max_size=20)


def test_the_vocabulary_is_the_published_one():
    tokens = Vocabulary.published().tokens
    assert (tokens[0], tokens[406], len(tokens)) == ("|", "€", 414)
    assert tokens[407:] == ("[UNK]", "[PAD]", "[AMH]", "[TIR]", "[ORM]", "[SID]", "[WAL]")
    assert [tokens[index] for index in Vocabulary.published().encode("é ሰж", "orm")] == [
        "[ORM]",
        "|",
        "e",
        "|",
        "ሰ",
        "[UNK]",
    ]


def test_long_sounds_are_single_symbols():
    vocabulary = Vocabulary.published().extended([], LONG_SOUNDS)
    assert [vocabulary.tokens[index] for index in vocabulary.encode("sammuu na''aaa")] == [
        "s",
        "a",
        "mm",
        "uu",
        "|",
        "n",
        "a",
        "''",
        "aa",
        "a",
    ]


@needs_outside_data
def test_the_paper_policy_reproduces_the_authors():
    assert json.loads((OUTSIDE_DATA / "scoring/paper-policy.json").read_bytes())["characters"] == CHARACTERS
    pairs = jsonl(OUTSIDE_DATA / "scoring/paper-policy-pairs.jsonl")
    assert pairs
    assert [paper.for_scoring(pair["raw"], pair["language"]) for pair in pairs] == [
        pair["normalised"] for pair in pairs
    ]


def test_the_paper_policy_keeps_its_quirks():
    assert paper.for_training('Café\n"Taʼe": (x)') == "cafeta'e x"
    assert paper.for_scoring("ta'e Café ሰላም፡ዓለም", "orm") == "ta e caf ሰላም ዓለም"
    assert paper.for_scoring("ሐሙስ አሉዋቸው", "amh") == "ሃሙስ አሏቸው"


@pytest.mark.parametrize(
    ("raw", "language", "trained", "scored"),
    [
        ("ሰላም፡ዓለም፡፡እሺ::", "amh", "ሰላም ዓለም። እሺ።", "ሰላም ኣለም እሺ"),
        ("ሓደ ዓዲ ሠላም ፀባ", "tir", "ሓደ ዓዲ ሠላም ፀባ", "ሓደ ዓዲ ሰላም ጸባ"),
        ("Ha\"i lo’o “na`a” na''u", "wal", "ha''i lo'o na'a na''u", "ha''i lo'o na'a na''u"),
        ("a\u200bb\nc(d)e,f 3.5", "orm", "ab c d e, f 3.5", "ab c d e f 3.5"),
    ],
)
def test_the_faithful_policy(raw, language, trained, scored):
    assert (faithful.for_training(raw), faithful.for_scoring(raw, language)) == (trained, scored)


@given(texts, st.sampled_from(["amh", "tir", "wal"]))
def test_a_model_that_writes_its_faithful_target_makes_no_error(text, language):
    assert faithful.for_scoring(faithful.for_training(text), language) == faithful.for_scoring(text, language)


def test_folds_know_both_ways_of_doubling_a_digraph():
    assert [fold("hoomaa hashsha addha") for fold in FOLDS.values()] == [
        *("hoomaa hashsha addha", "homa hashsha addha", "hoomaa hasha adha", "homa hasha adha"),
    ]


def test_language_spellings():
    assert {language_code(name) for name in ("am", "am_et", "am-ET", " Amharic", "[AMH]")} == {"amh"}
    assert language_code("so") == "som"
    with pytest.raises(EthioError, match="amh, tir, orm, sid, wal"):
        language_code("amharc")
