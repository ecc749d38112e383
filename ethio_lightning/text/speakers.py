"""One spelling for what corpora and result files say about a speaker."""

_GENDERS = (
    dict.fromkeys(["m", "man", "male_masculine", "masculine", "ወንድ"], "male")
    | dict.fromkeys(["f", "woman", "female_feminine", "feminine", "ሴት"], "female")
    | dict.fromkeys(["", "none", "null", "nan", "n/a", "na", "unknown", "do_not_wish_to_say", "-"])
)


def gender_name(value: object) -> str | None:
    name = str(value).strip().casefold()
    return _GENDERS.get(name, name)
