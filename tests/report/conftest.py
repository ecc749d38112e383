import shutil

import pytest
import yaml

from ethio_lightning.data.shards import Shards
from ethio_lightning.files import write_jsonl

TUPLE = (
    "os=Linux model_digest=abc model_revision=1 decoder=greedy lm_digest=none precision=fp32 device=cpu "
    "power_state=mains"
)
ATTESTED = {"references_reviewed_by": ["first reviewer", "second reviewer"], "privacy_reviewed_by": "first reviewer"}
ATTESTED |= dict.fromkeys(["authorship", "exclusions", "deviations", "limitations"], "None")
ATTESTED |= {"correction_channel": "corrections@example.org"}


class Publication:
    """Two systems under a frozen method, with all ten gates met."""

    def __init__(self, ethio, shards, folder):
        self.ethio, self.folder, self.shards = ethio, folder, shutil.copytree(shards, folder / "shards")
        self.method, self.attestations = folder / "method.json", folder / "attestations.yaml"
        ethio("freeze", self.shards, "--out", self.method)
        self.attest()
        self.results = [
            self.system("first", lambda text: text),
            self.system("second", lambda text: text.rsplit(maxsplit=1)[0]),
        ]

    def attest(self, **changes):
        self.attestations.write_text(yaml.safe_dump(ATTESTED | changes))

    def system(self, name, hear, *flags):
        out, clips = (
            self.folder / f"result-{len(list(self.folder.glob('result-*')))}",
            Shards(self.shards).require("test"),
        )
        write_jsonl(
            self.folder / "rows.jsonl",
            [{"id": clip["id"], "hypothesis": hear(clip["text"]), "predicted_language": "amh"} for clip in clips[1:]],
        )
        declared = [f"--system={field}" for field in [*TUPLE.split(), "parameters=1e8"]]
        self.ethio(
            "score",
            self.folder / "rows.jsonl",
            "--shards",
            self.shards,
            "--out",
            out,
            "--name",
            name,
            "--method",
            self.method,
            *declared,
            *flags,
        )
        return out

    def report(self, *flags, **expected):
        inputs = [*self.results, self.shards, "--method", self.method, "--attestations", self.attestations]
        return self.ethio("report", *inputs, "--out", self.folder / "report", *flags, **expected)


@pytest.fixture
def publication(ethio, shards, tmp_path):
    return Publication(ethio, shards, tmp_path)
