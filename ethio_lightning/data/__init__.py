"""Audio, corpora, shards and the step plan."""

from pathlib import Path

SAMPLE_RATE = 16_000
MAX_CLIP_SECONDS = 60
"""The longest audio that a model sees at once. Attention's cost grows with the square of it."""
DEMO_CORPUS = Path(__file__).parents[1] / "demo"
"""Synthetic speech in five languages, laid out as the paper's copy of WAXAL."""
