"""The demo, and its corpus of synthetic speech."""
