"""Runs a system from clips to rows."""
