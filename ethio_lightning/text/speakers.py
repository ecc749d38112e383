"""One spelling for what corpora and result files say about a speaker."""

import unicodedata

_GENDERS = (
    dict.fromkeys(["m", "man", "male_masculine", "masculine", "ወንድ"], "male")
    | dict.fromkeys(["f", "woman", "female_feminine", "feminine", "ሴት"], "female")
    | dict.fromkeys(["", "none", "null", "nan", "n/a", "na", "unknown", "do_not_wish_to_say", "-"])
)


def gender_name(value: object) -> str | None:
    name = unicodedata.normalize("NFKC", str(value)).strip(" \t.").casefold()
    return _GENDERS.get(name, name)
