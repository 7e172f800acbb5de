"""Verifies two ops, times them in turns, and says whether the new one is faster."""
