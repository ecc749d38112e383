"""`ethio lm`: from text files or a training split to a language model for each language."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ethio_lightning.decode.lm.ngram import NGram
from ethio_lightning.decode.lm.store import DESCRIPTION, LanguageModels, add_language
from ethio_lightning.errors import EthioError
from ethio_lightning.files import claim
from ethio_lightning.tables import numbered_lines
from ethio_lightning.text import faithful
from ethio_lightning.text.languages import LANGUAGES, in_order, language_code, script_of_text

ORDERS = {"geez": 8, "latin": 10, "other": 10}
"""A Ge'ez letter is a syllable, so fewer of them make the same context."""
MAX_ORDER, MAX_CHARACTERS = 16, 100_000_000


_COMMONEST_WORDS = {
    "amh": {"ነው", "እና", "ላይ", "ወደ", "ውስጥ", "ጋር"},
    "tir": {"እዩ", "ኣብ", "ናይ", "ድማ", "ምስ", "ናብ"},
    "orm": {"fi", "kan", "akka", "hin", "keessatti", "irratti"},
}


def _language_of_file(path: Path, lines: Sequence[str]) -> str:
    with suppress(EthioError):
        if (code := language_code(path.stem)) in LANGUAGES:
            return code
    words = " ".join(lines[:2000]).split()
    (second, _), (most, code) = sorted(
        (sum(word in own for word in words), code) for code, own in _COMMONEST_WORDS.items()
    )[-2:]
    if most >= max(20, 10 * second, len(words) / 100):
        return code
    raise EthioError(f"Which language is {path} in? Pass --language, or name the file after it, as in amh.txt.")


def _sentences(source: Path, language: str | None) -> Iterator[tuple[str, str]]:
    if source.is_dir():
        from ethio_lightning.data.shards import Shards

        rows = Shards(source).select("train", [language] if language else [], ["text"])
        return zip(rows["language"].to_pylist(), rows["text"].to_pylist(), strict=True)
    lines = [line for _, line in numbered_lines(source)]
    code = language or _language_of_file(source, lines)
    return ((code, line) for line in lines)


def build_lm(sources: Sequence[Path], out: Path, language: str | None, order: int | None) -> str:
    if order is not None and not 1 <= order <= MAX_ORDER:
        raise EthioError(f"--order must be from 1 to {MAX_ORDER}.")
    texts: dict[str, dict[str, None]] = defaultdict(dict)
    for source in sources:
        for code, sentence in _sentences(source, language and language_code(language)):
            # A sentence that many speakers read is no likelier in speech for that, so each counts once.
            if normalised := faithful.for_scoring(sentence, code):
                texts[code][normalised] = None
    if not texts:
        raise EthioError(f"{sources[0]} holds no text to build from. Of shards, only the train split is read.")
    lines = []
    with claim(out):
        known = LanguageModels(out).languages if (out / DESCRIPTION).exists() else {}
        for code, sentences in texts.items():
            if code in known or ((out / code).exists() and not (out / code / "keys.npy").exists()):
                raise EthioError(f"{out} has {code} already. Choose another --out, or delete it first.")
            if sum(map(len, sentences)) > MAX_CHARACTERS:
                raise EthioError(
                    f"The {code} text is longer than the limit of {MAX_CHARACTERS:,} characters. Use a part of it."
                )
        for code in in_order(texts):
            kept = list(texts[code])
            chosen = order or ORDERS[script_of_text(" ".join(kept[:1000])) or "other"]
            add_language(out, code, NGram.build(kept, chosen), kept, chosen)
            lines.append(
                f"{code}: a {chosen}-gram of {sum(map(len, kept)):,} characters in {len(kept):,} sentences, in {out}"
            )
    return "\n".join(lines)
