"""Audio, corpora, shards and the step plan."""

SAMPLE_RATE = 16_000
MAX_CLIP_SECONDS = 60
"""The longest audio that a model sees at once. Attention's cost grows with the square of it."""
