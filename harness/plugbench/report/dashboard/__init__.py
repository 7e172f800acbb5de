"""The pages of `plugbench publish` and of `--html`. Their own code is in assets/."""
