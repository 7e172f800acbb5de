"""Makes asv run and compare plugbench's cases. It reaches inside asv 0.6.6, hence the pin."""
