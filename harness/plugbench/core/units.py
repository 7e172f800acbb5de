"""Sizes and times as people read them."""


def _scaled(value: float, units: dict[str, float]) -> str:
    """In the first unit that it has at least one of, or else in the last."""
    unit = next((unit for unit, size in units.items() if value >= size), list(units)[-1])
    return f"{three_digits(value / units[unit])} {unit}"


def format_bytes(count: int) -> str:
    """
    >>> [format_bytes(n) for n in (40, 1064, 1 << 20, 3 << 29)]
    ['40 B', '1.04 KiB', '1 MiB', '1.5 GiB']
    """
    return _scaled(count, {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "B": 1})


def format_share(part: int, whole: int) -> str:
    """`part of whole`, in exact bytes where rounding would hide the difference.

    >>> format_share(1 << 20, 2 << 20), format_share((1 << 20) - 2, 1 << 20)
    ('1 MiB of 2 MiB', '1,048,574 of 1,048,576 B')
    """
    if 0.99 * whole < part < whole:
        return f"{part:,} of {whole:,} B"
    return f"{format_bytes(part)} of {format_bytes(whole)}"


def format_percent(part: int, whole: int) -> str:
    """Rounded down, so that 100% means every byte.

    >>> format_percent(1, 2), format_percent(99_999, 100_000)
    ('50%', '99.9%')
    """
    return f"{1000 * part // whole / 10:g}%"


def format_seconds(seconds: float) -> str:
    """
    >>> [format_seconds(s) for s in (4.672e-6, 3.55e-4, 1.41e-3, 2)]
    ['4.67 µs', '355 µs', '1.41 ms', '2 s']
    """
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6})


def format_count(value: float, unit: str) -> str:
    """
    >>> format_count(6.543e14, "FLOP/s"), format_count(12, "FLOP")
    ('654 TFLOP/s', '12 FLOP')
    """
    return _scaled(value, {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3, "": 1}) + unit


def three_digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
