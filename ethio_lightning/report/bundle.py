"""The public bundle: sanitized rows, their aggregates, and what is needed to check them."""

import json
import re
from functools import cached_property
from pathlib import Path

from ethio_lightning.errors import EthioError
from ethio_lightning.files import Json, json_line, replacing, sha256
from ethio_lightning.report.privacy import Pseudonyms
from ethio_lightning.report.study import Study
from ethio_lightning.score.summary import score_rows

FORMAT_VERSION = 1
DISCLOSURES = ("authorship", "exclusions", "deviations", "limitations")
TEMPLATE = """\
# Copy this file, have your people fill it in, and pass it as `ethio report --attestations`.

# Two people who reviewed the reference transcripts.
references_reviewed_by: []
# A person who read what the bundle will make public.
privacy_reviewed_by: []

# Who made the systems and this comparison, and any conflict of interest.
authorship:
# What was left out, what differed from the frozen method, and what the results cannot show. "None" is an answer.
exclusions:
deviations:
limitations:

# Where readers report a mistake. It is published as written.
correction_channel:

# More names for the sanitizer to look for, and findings of its that you have judged harmless.
private_names: []
allowed: []
"""


def answer(study: Study, key: str) -> str:
    return str(study.attestations.get(key) or "").strip()


def listed(study: Study, key: str) -> list[str]:
    given = study.attestations.get(key) or []
    return [str(name).strip() for name in (given if isinstance(given, list) else [given]) if name and str(name).strip()]


class Bundle:
    def __init__(self, study: Study) -> None:
        self.study, self.pseudonyms = study, Pseudonyms()
        self.folders = [
            f"systems/{number:02d}-{re.sub(r'[^A-Za-z0-9]+', '-', entry.name)[:60]}"
            for number, entry in enumerate(study.entries, 1)
        ]
        self.rows = [self.pseudonyms.sanitize(entry.result.rows) for entry in study.entries]

    @cached_property
    def files(self) -> Json:
        """All but the aggregates, which follow from the rows, and the correction channel, which is public by intent."""
        files: Json = {
            "method.json": self.study.method,
            "disclosure.json": {key: answer(self.study, key) for key in DISCLOSURES},
        }
        files |= {f"corpora/{shards.digest[:16]}.json": shards.manifest for shards in self.study.shards}
        for folder, entry, rows in zip(self.folders, self.study.entries, self.rows, strict=True):
            files |= {f"{folder}/system.json": entry.system, f"{folder}/rows.jsonl": rows}
        return files

    @cached_property
    def aggregates(self) -> list[Json]:
        return [score_rows(rows) for rows in self.rows]

    def write(self, out: Path) -> None:
        if out.exists():
            raise EthioError(f"{out} exists, and a bundle is never written over. Choose another --bundle.")
        about = {
            "format_version": FORMAT_VERSION,
            "policy": self.study.policy,
            "correction_channel": answer(self.study, "correction_channel"),
            "recompute": "ethio score systems/NAME/rows.jsonl --json",
        }
        scores = {f"{folder}/scores.json": found for folder, found in zip(self.folders, self.aggregates, strict=True)}
        files: Json = self.files | scores | {"bundle.json": about}
        with replacing(out) as draft:
            for name, content in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                text = (
                    "".join(map(json_line, content))
                    if name.endswith(".jsonl")
                    else json.dumps(content, ensure_ascii=False, indent=2)
                )
                (draft / name).write_text(text, encoding="utf-8")
            (draft / "SHA256SUMS").write_text("".join(f"{sha256(draft / name)}  {name}\n" for name in sorted(files)))
