"""Loads plugbench into asv; asv.conf.json names this file."""

try:
    from plugbench.asv_glue.plugin import setup
except ModuleNotFoundError as error:
    raise SystemExit(
        f"This asv's Python lacks {error.name}. Run `make bench`, or use the asv of the "
        "environment that it made: `. .venv/bin/activate`."
    ) from error

__all__ = ["setup"]
