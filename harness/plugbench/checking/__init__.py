"""`plugbench check`: the suite's verification and timing, for a user's own plugin or callable."""
