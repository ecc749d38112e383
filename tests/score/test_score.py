import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethio_lightning.files import write_jsonl
from ethio_lightning.report.gates import edit_distance
from ethio_lightning.score.counts import count_errors, word_errors
from ethio_lightning.score.statistics import Estimate, sign_flip_p_value
from ethio_lightning.score.summary import score_rows
from tests.support import write_table

sentences = st.lists(st.sampled_from(["a", "b", "aa", "ሰ"]), max_size=12)


def row(reference, hypothesis, language="orm", **more):
    return {"id": reference + hypothesis, "language": language, "reference": reference, "hypothesis": hypothesis} | more


def table_distance(first, second):
    above = list(range(len(second) + 1))
    for index, item in enumerate(first, 1):
        line = [index]
        for place, other in enumerate(second):
            line.append(min(above[place] + (item != other), above[place + 1] + 1, line[-1] + 1))
        above = line
    return above[-1]


@given(sentences, sentences)
def test_counts_agree_with_an_independent_edit_distance(said, heard):
    (counts,) = count_errors([" ".join(said)], [" ".join(heard)])
    words, _, deletions, insertions, _, letter_errors = counts
    assert word_errors(counts) == table_distance(said, heard) == edit_distance(said, heard)
    assert words - deletions + insertions == len(heard)
    assert letter_errors == table_distance(" ".join(said), " ".join(heard))


def test_counts_are_summed_and_failures_stay():
    rows = [
        row("sammuu a b c", "samuu a b c", predicted_language="orm", gender="male"),
        row("ሰላም", "ሰላም", "amh", status="timeout", predicted_language=None, gender="female"),
        row("።", "ነው", "amh", predicted_language="tir"),
    ]
    scores = score_rows(rows)
    paper, faithful = scores["paper"], scores["faithful"]
    assert [paper[name] for name in ("micro_wer", "macro_wer", "substitutions", "deletions", "insertions")] == [
        0.4,
        0.625,
        1,
        1,
        0,
    ]
    assert (paper["dropped_empty_references"], faithful["insertions"], faithful["micro_wer"]) == (1, 1, 0.6)
    assert (paper["lid_accuracy"], paper["micro_wer_interval"]) == (1 / 3, None)
    assert scores["lid_confusion"] == {"amh": {"none": 1, "tir": 1}, "orm": {"orm": 1}}
    assert paper["folds"] == {"orm": {"none": 0.25, "vowel": 0.25, "gemination": 0, "both": 0}}
    assert (paper["gender_gap"]["all"]["gap"], paper["gender_gap"]["orm"]["female"]) == (-0.75, None)


def test_latency_is_r7_with_the_cold_call_apart():
    rows = [row("a", "a", seconds=seconds, duration=10.0, cold=seconds == 9) for seconds in (9, 1, 2, 3, 4)]
    assert score_rows(rows)["latency"] == pytest.approx(
        {"count": 4, "median": 2.5, "p95": 3.85, "max": 4, "real_time_factor": 0.25, "cold": 9}
    )


def test_intervals_cover_and_the_paired_test_keeps_its_level():
    random, covered, rejected, found, trials = np.random.default_rng(0), 0, 0, 0, 1500
    speakers = np.arange(20)
    for _ in range(trials):
        words = 20 + random.lognormal(6, 0.9, 20).astype(int)
        rates = random.beta(6, 14, 20)
        low, high = Estimate.of_ratio(random.binomial(words, rates), words, speakers).interval()
        covered += low <= 0.3 <= high
        first, second = (random.binomial(words, (rates + random.normal(0, 0.02, 20)).clip(0, 1)) for _ in range(2))
        rejected += sign_flip_p_value(first - second, speakers) < 0.05
        found += sign_flip_p_value(first + words // 20 - second, speakers) < 0.05
    assert 0.93 <= covered / trials <= 0.97
    assert rejected / trials <= 0.07
    assert found / trials > 0.9


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=3, max_size=20).filter(
        lambda units: any(words for _, words in units)
    )
)
def test_an_interval_is_always_finite_and_holds_its_estimate(units):
    errors, words = np.array(units).T
    low, high = Estimate.of_ratio(errors, words, np.arange(len(units))).interval(floor=0)
    assert 0 <= low <= errors.sum() / words.sum() <= high < np.inf


def test_rows_of_any_system_are_matched_by_id_without_torch(ethio, tmp_path):
    rows = [row("a b", "a b", speaker="x"), row("c d", "[ORM] c", speaker="y"), row("e f", "g f", speaker="z")]
    write_jsonl(tmp_path / "rows.jsonl", rows)
    renamed = [
        {"ID": r["id"], "Lang": "Oromo", "Ref": r["reference"], "Prediction": r["hypothesis"], "Speaker": r["speaker"]}
        for r in rows
    ]
    table = write_table(tmp_path / "rows.csv", renamed[::-1], "utf-16", delimiter=";")
    code = "import sys; from ethio_lightning.cli import run; run(sys.argv[1:]); assert 'torch' not in sys.modules"
    scores = json.loads(
        subprocess.check_output(
            [sys.executable, "-c", code, "score", table, "--json", "--against", tmp_path / "rows.jsonl"]
        )
    )
    assert scores.pop("paired_test")["paper"] == {"difference": 0, "interval": [0, 0], "p_value": 1}
    assert scores == json.loads(ethio("score", tmp_path / "rows.jsonl", "--json").out)
    assert scores["paper"]["micro_wer"] == 2 / 6


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['{"id": 1, "hypothesis": "a", "language": "am"}'], "row 1: It has no reference"),
        (['{"id": 1, "hypothesis": "a", "reference": "a"}'], "pass --language"),
        (["", "{oops"], "line 2 is not JSON"),
        (["[" * 200_000], "line 1 is not JSON"),
        ([json.dumps(row("a", "a", seconds="soon"))], "not a number"),
        ([json.dumps(row("a", "a " * 60_000))], "longer than the limit"),
        ([], "has no rows"),
    ],
    ids=range(7),
)
def test_bad_rows_are_one_message(ethio, tmp_path, lines, message):
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    ethio("score", tmp_path / "rows.jsonl", fails=message)
