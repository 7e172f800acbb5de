"""Times work that has been verified."""
