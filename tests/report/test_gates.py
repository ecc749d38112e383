import getpass
import json
import subprocess

import pytest

from ethio_lightning.evaluate.result import Result, write_result
from ethio_lightning.files import read_json, write_json
from ethio_lightning.report.bundle import Bundle
from ethio_lightning.report.gates import GATES, check_gates
from ethio_lightning.report.study import Study


def failing(publication):
    study = Study.read(
        [*publication.results, publication.shards], method=publication.method, attestations=publication.attestations
    )
    return {gate.name: gate.problems for gate in check_gates(study, Bundle(study)) if gate.problems}


def rewrite(publication, system=None, first_row=None, rows=slice(None)):
    result = Result.read(publication.results[1])
    result.rows[0] |= first_row or {}
    write_result(publication.results[1], result.system | (system or {}), result.rows[rows])


def tamper(publication, **figures):
    scores = read_json(path := publication.results[1] / "scores.json")
    write_json(path, scores | {"paper": scores["paper"] | figures})


FAULTS = {
    "Method frozen first": lambda it: rewrite(it, system={"method_digest": None}),
    "Corpus pinned": lambda it: (it.shards / "test-000000.tar").write_bytes(
        (it.shards / "test-000000.tar").read_bytes()[::-1]
    ),
    "References reviewed": lambda it: it.attest(references_reviewed_by=["one", "One"]),
    "Inputs comparable": lambda it: rewrite(it, first_row={"audio_sha256": "0" * 64}),
    "Provenance complete": lambda it: rewrite(it, system={"power_state": None}),
    "Failures retained": lambda it: rewrite(it, rows=slice(1, None)),
    "Operations reconcile": lambda it: tamper(it, deletions=0),
    "Privacy review": lambda it: it.attest(privacy_reviewed_by=None),
    "Conflict disclosed": lambda it: it.attest(authorship=" "),
    "Data ships with claims": lambda it: tamper(it, micro_wer=0.01),
}


@pytest.mark.parametrize("gate", GATES)
def test_each_gate_fails_alone(publication, gate):
    FAULTS[gate](publication)
    assert list(failing(publication)) == [gate]


@pytest.mark.parametrize(
    ("planted", "kind"),
    [
        ("see /home/someone/a.wav", "a path"),
        (r"C:\Users\someone", "a path"),
        (f"by {getpass.getuser()}", "a user name"),
        ("write to a.b@example.org", "an e-mail address"),
        ("from ESPEAK_alicia_3", "a raw speaker id"),
    ],
)
def test_the_sanitizer_catches(publication, planted, kind):
    rewrite(publication, first_row={"hypothesis": planted})
    assert kind in " ".join(failing(publication)["Privacy review"])


def test_a_bundle_waits_for_all_gates_and_recomputes(ethio, publication, tmp_path):
    bundle = tmp_path / "bundle"
    publication.attest(correction_channel=None)
    publication.report(
        "--bundle", bundle, "--leaderboard", fails="Data ships with claims: Say under correction_channel"
    )
    assert "Draft." in (tmp_path / "report/index.html").read_text()
    assert not bundle.exists()
    assert not (tmp_path / "report/leaderboard.csv").exists()
    publication.attest()
    publication.report("--bundle", bundle, "--leaderboard")
    assert "1,first," in (tmp_path / "report/leaderboard.csv").read_text()
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=bundle, check=True)
    for system, source in zip(sorted((bundle / "systems").iterdir()), publication.results, strict=True):
        recomputed = json.loads(ethio("score", system / "rows.jsonl", "--json").out)
        assert recomputed == read_json(system / "scores.json")
        assert recomputed["paper"] == read_json(source / "scores.json")["paper"]
        assert "alicia" not in (system / "rows.jsonl").read_text()
    publication.attestations = tmp_path / "report/attestations.template.yaml"
    assert len(failing(publication)) == 4
