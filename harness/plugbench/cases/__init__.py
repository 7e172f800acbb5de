"""The cases of a check: its shapes and edges, and the inputs that are drawn for them."""
