"""Reads other people's task files: each gives a check its inputs, a generator and a reference."""
