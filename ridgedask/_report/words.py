"""Figures as people read them."""

import math
from datetime import timedelta


def quantity(value: float) -> str:
    """Two or three significant digits."""
    if not math.isfinite(value):
        return "unknown"
    if value == 0:
        return "0"
    if 1e-2 <= abs(value) < 999.5:
        return f"{value:#.3g}".rstrip(".")
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def r_squared(value: float) -> str:
    """Never rounded up to a perfect fit."""
    return f"1 - {quantity(1 - value)}" if 0.99995 <= value < 1 else f"{value:.4f}"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def seconds(value: float) -> str:
    if value < 100:
        return f"{value:.2f} s" if value < 1 else f"{value:.1f} s"
    return str(timedelta(seconds=round(value)))


def memory(n_bytes: float) -> str:
    return f"{n_bytes / 2**20:.0f} MiB" if n_bytes < 2**30 else f"{n_bytes / 2**30:.2f} GiB"
