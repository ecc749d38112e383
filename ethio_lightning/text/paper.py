"""The `paper` policy: what the Ethio-ASR authors did to text, quirks included, so that scores compare with theirs."""

import re
import string
import unicodedata

from ethio_lightning.text.vocabulary import CHARACTERS

_OUTSIDE_INVENTORY = re.compile(f"[^{re.escape(CHARACTERS)}]")
_ACCENTED = re.compile("[À-ÅÇ-ÏÑ-ÖÙ-Üà-åç-ïñ-öù-üÿŸĀāĒēĪīŌōŪū]")
# ASCII punctuation but for the double quote, then Ethiopic punctuation and tonal marks.
_MARKS = string.punctuation.replace('"', "") + "".join(map(chr, [*range(0x1360, 0x1369), *range(0x1390, 0x139A)]))
_MARK = re.compile(f"[{re.escape(_MARKS)}]")
_LETTER_MERGES = str.maketrans(
    "ሀሐሓኅኻኃዅሗኁኂኄዄኆሑሒሔሕሖኾሠሡሢሣሤሥሦዐዑዒዓኣዔዕዖፀፁጺጻጼፅፆሼሺዲጄጂዉዎዴቼቺዬዪጬጪኜኚዤዢቊኵ",
    "ሃሃሃህሃሃሁኋሁሂሄሄሆሁሂሄህሆሆሰሱሲሳሴስሶአኡኢአአኤእኦጸጹፂፃፄጽጾሸሽድጀጅውወደቸችየይጨጭኘኝዠዥቁኩ",
)
_LABIALISED = dict(zip("ሉሙቱሩሱሹቁቡቹሁኑኙኩዙጉደጡጩጹፉ", "ሏሟቷሯሷሿቋቧቿኋኗኟኳዟጓዷጧጯጿፏ", strict=True))
_SPELLED_OUT_LABIALISED = re.compile(f"([{''.join(_LABIALISED)}])[ዋአ]")


def _within_inventory(text: str) -> str:
    return " ".join(_OUTSIDE_INVENTORY.sub("", text.lower()).split())


def for_training(text: str) -> str:
    text = unicodedata.normalize("NFC", text).replace("\u02bc", "'")
    return _within_inventory(_ACCENTED.sub(lambda found: unicodedata.normalize("NFD", found[0])[0], text))


def for_scoring(text: str, language: str) -> str:
    text = _within_inventory(_MARK.sub(" ", text))
    if language in {"amh", "tir"}:
        text = _SPELLED_OUT_LABIALISED.sub(lambda found: _LABIALISED[found[1]], text.translate(_LETTER_MERGES))
    return text
