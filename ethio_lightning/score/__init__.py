"""Error counts, rates and their uncertainty. Loads no torch."""
