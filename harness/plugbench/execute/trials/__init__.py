"""Checks that put a new instance of an op under conditions that one quiet launch lacks."""
