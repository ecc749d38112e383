"""Languages, text policies and the vocabulary."""
