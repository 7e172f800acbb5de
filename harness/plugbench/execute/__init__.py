"""Runs a job in a worker: fences, then verification, then timing."""
