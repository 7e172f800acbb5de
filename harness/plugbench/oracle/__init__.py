"""What a result should be: references, and the rule for numbers."""
