"""The model card: where a model came from, under which licences, and what it was measured to do."""

import re
from collections.abc import Sequence

from ethio_lightning.evaluate.result import Result
from ethio_lightning.files import Json
from ethio_lightning.score.display import percent, percent_range
from ethio_lightning.text.languages import language_name

MARK = "<!-- Written by `ethio export`, which writes it again while this line is here. -->"
_LICENCES = {
    "w2v-bert-2.0": "MIT",
    "ethio-asr": "see its own card",
    "mms-": "CC BY-NC 4.0",
    "afrihubert": "CC BY-NC-SA 4.0",
    "random-": "none: it began from random weights",
    "waxal": "CC BY-SA 4.0",
    "google/fleurs": "CC BY 4.0",
}


def _plain(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#!])", r"\\\1", " ".join(str(text).split()))


def _licence(name: str, otherwise: str | None) -> str:
    known = (licence for part, licence in _LICENCES.items() if part in name.lower())
    return next(known, _plain(otherwise) if otherwise else "not known here; ask its owner")


def model_card(
    notes: Json, standing: Json, results: Sequence[Result], data_licence: str | None, extra: Sequence[str] = ()
) -> str:
    languages, encoder = notes.get("languages", []), notes.get("encoder", "an unknown encoder")
    sources = [f"| Encoder | {_plain(encoder)} | {_licence(encoder, None)} |"]
    sources += [f"| Data | {_plain(name)} | {_licence(name, data_licence)} |" for name in notes.get("corpora", [])]
    scores = []
    if standing.get("score") is not None:
        scores.append(
            f"| validation, which chose step {standing['step']} | as trained | {percent(standing['wer'])} | | "
            f"{percent(standing['cer'])} | |"
        )
    for result in results:
        corpus = result.system["corpus"]
        label = (
            f"{_plain(corpus['name'])}, {_plain(corpus['split'])}, {result.system['decoder']}"
            + ", synthetic speech" * corpus["synthetic"]
        )
        for policy in ("paper", "faithful"):
            found = result.scores[policy]
            rates = [
                percent(found["micro_wer"]),
                percent_range(found["micro_wer_interval"]),
                percent(found["micro_cer"]),
                percent(found["lid_accuracy"]),
            ]
            scores.append(f"| {label} | {policy} | {' | '.join(rates)} |")
    table = ["| Clips | Text policy | WER % | 95% interval | CER % | LID % |", "|---|---|---|---|---|---|", *scores]
    return "\n".join(
        [
            *(
                "---",
                f"language: [{', '.join(languages)}]",
                "pipeline_tag: automatic-speech-recognition",
                "---",
                MARK,
                "",
            ),
            f"# Speech recognition for {', '.join(map(language_name, languages)) or 'Ethiopian languages'}",
            "",
            "A CTC model for 16 kHz speech. Run it with `ethio transcribe FOLDER AUDIO`."
            + " It was trained on synthetic speech, and its validation figures are for that too."
            * bool(notes.get("synthetic")),
            *("", "## Sources", "", "Their licences bind the use of this model.", ""),
            *("| Part | Name | Licence |", "|---|---|---|", *sources),
            *("", "## Measured scores", "", *(table if scores else ["None was given."])),
            *(line for paragraph in extra for line in ("", paragraph)),
            "",
        ]
    )
