"""From samples to text, over any backend that gives log-probabilities."""
