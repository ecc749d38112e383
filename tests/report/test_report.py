import csv
import os
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from ethio_lightning.files import read_json
from ethio_lightning.report import published
from ethio_lightning.report.phases import find_phases
from tests.support import write_table

HOSTILE = r"=SUM(A1) <script>document.title='x'</script> $\frac{&_%#}$"
STEPS = np.arange(100, 6201, 100)


def table(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


def probes(lid, latin, geez, noise, seed=0):
    curves = np.array([lid, latin, geez]) + np.random.default_rng(seed).normal(0, noise, (3, len(STEPS)))
    return [
        {"step": step, "probe/lid_accuracy": a, "probe/wer_latin": b, "probe/wer_geez": c}
        for step, a, b, c in zip(STEPS, *curves, strict=True)
    ]


@pytest.mark.parametrize(("first", "second", "noise"), [(300, 600, 0), (800, 2000, 0), (800, 2000, 0.015)])
def test_planted_boundaries_come_back(first, second, noise):
    lid = np.interp(STEPS, [0, first], [0, 0.99])
    latin, geez = (np.interp(STEPS, [first + delay, second, 6200], [1, 0.5, 0.4]) for delay in (-200, 200))
    phases = find_phases(probes(lid, latin, geez, noise))
    assert phases.boundaries == pytest.approx((first, second), abs=100 * bool(noise))
    assert phases.first_script == "latin"


@pytest.mark.parametrize("seed", range(5))
def test_flat_noisy_or_steady_curves_have_no_phases(seed):
    flat, slope = np.full(len(STEPS), 0.6), np.linspace(1, 0.2, len(STEPS))
    for curves in (
        probes(flat, flat, flat, 0),
        probes(flat, flat, flat, 0.2, seed),
        probes(1 - slope, slope, slope, 0.01, seed),
    ):
        assert find_phases(curves).boundaries is None
        assert "do not show" in find_phases(curves).summary


def test_the_published_averages_are_those_of_their_rows():
    for name, (_, *rates, average) in [*published.WAXAL_WER.items(), ("monolingual", (0, *published.MONOLINGUAL_WER))]:
        assert np.mean(rates) == pytest.approx(average, abs=0.04), name


@pytest.fixture
def browser(tmp_path):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = [
        "headless",
        "disable-background-networking",
        "disable-component-update",
        "no-first-run",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
    ]
    for flag in [*flags, f"user-data-dir={tmp_path}/profile", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_page_in_a_browser_and_users_text_stays_text(publication, babbler, browser, tmp_path):
    publication.results += [publication.system(HOSTILE, lambda _: HOSTILE), babbler.parent]
    publication.report()
    out = tmp_path / "report"
    assert [row[:3] for row in table(out / "scores.csv")[1:]][2][0] == f"'{HOSTILE}"
    assert r"\$\textbackslash{}frac\{\&\_\%\#\}\$" in (out / "scores.tex").read_text()
    assert {path.name[:8] for path in out.glob("figure-*.pdf")} == {f"figure-{number}" for number in range(1, 5)}
    browser.get((out / "index.html").as_uri())

    def tally_is(text):
        WebDriverWait(browser, 60).until(lambda _: browser.find_element("id", "tally").text.startswith(text))

    tally_is("15 clips, 60 words, WER 6.67%")
    Select(browser.find_element("id", "system")).select_by_index(1)
    tally_is("15 clips, 60 words, WER 30.00%")
    Select(browser.find_element("name", "language")).select_by_value("tir")
    tally_is("3 clips, 12 words, WER 25.00%")
    assert len(browser.find_elements("css selector", ".clip .d")) == 3
    assert HOSTILE in browser.find_element("id", "scores").text
    assert browser.title == "ethio-lightning report"
    assert (
        browser.execute_script(
            "return document.fonts.load('9px \"Report Ethiopic\"', 'ሰ').then((fonts) => fonts.length)"
        )
        == 1
    )
    assert browser.execute_script("return [...document.images].every((image) => image.naturalWidth > 0)")
    assert browser.get_log("browser") == []


def test_the_listening_sheet_is_blind_and_its_tally_right(ethio, publication, tmp_path):
    out = tmp_path / "listening"
    ethio("listen", publication.results[1], publication.shards, "--out", out, "--clips", 2, "--seed", 0)
    header, *lines = table(out / "sheet/sheet.csv")
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    assert all((out / "sheet" / row["audio"]).exists() for row in rows)
    assert not any(item["id"] in str(lines) for item in read_json(out / "key.json")["items"].values())
    longer = ["a" if len(row["A"]) > len(row["B"]) else "B" for row in rows]
    assert longer.count("a") == 5
    answers = [row | {"choice": choice} for row, choice in zip(rows, [*longer[:-1], "Unintelligible"], strict=True)]
    tallied = [
        line.split()
        for line in ethio(
            "tally", out, write_table(tmp_path / "back.csv", answers[::-1], delimiter=";")
        ).out.splitlines()
    ]
    assert tallied[1] == ["Amharic", "2", "100.00", "0.00", "0.00", "0.00", "0"]
    assert tallied[5] == ["Wolaytta", "2", "50.00", "0.00", "0.00", "50.00", "0"]
    ethio("tally", out, write_table(tmp_path / "odd.csv", [rows[0] | {"choice": "C"}]), fails="row 2")
