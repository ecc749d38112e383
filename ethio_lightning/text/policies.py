"""The text policies by name. Shards and rows keep raw text; a policy applies on use."""

from collections.abc import Callable
from dataclasses import dataclass

from ethio_lightning.text import faithful, paper


@dataclass(frozen=True)
class Policy:
    for_training: Callable[[str], str]
    for_scoring: Callable[[str, str], str]
    """Takes the text and the clip's true language."""
    drops_empty_references: bool


POLICIES = {
    "paper": Policy(paper.for_training, paper.for_scoring, drops_empty_references=True),
    "faithful": Policy(faithful.for_training, faithful.for_scoring, drops_empty_references=False),
}
