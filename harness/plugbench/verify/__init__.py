"""Checks every byte that a variant touches, and says what is wrong and why."""
