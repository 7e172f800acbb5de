"""Isolates a fault of update_inputs among the four suspects, by experiment."""
