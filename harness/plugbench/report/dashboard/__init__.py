"""The page that `plugbench publish` writes. Its own code is in assets/."""
