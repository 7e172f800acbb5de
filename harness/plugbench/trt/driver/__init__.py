"""Calls any plugin's own methods with no builder, in the order that a builder and a runtime do."""
