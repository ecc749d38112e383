"""Speed and memory, each beside its peer in the same run. docs/speed.md has the method and the current figures."""
