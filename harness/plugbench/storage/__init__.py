"""Stored results, where they came from, and how two runs differ."""
