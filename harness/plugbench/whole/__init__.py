"""`--whole`: what a model's plugins cost inside its engine."""
