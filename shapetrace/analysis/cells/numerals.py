"""Numbers as a worked example prints them."""

from math import isfinite

Number = bool | int | float | complex

NOISE = 1e-4  # a value this much smaller than its neighbours in a sum is rounding noise


def noise_floor(scale: float) -> float:
    """Capped, so that one huge value (a mask's −1e9) does not turn its neighbours into zeros."""
    return NOISE * min(scale, 1.0) if isfinite(scale) else 0.0


def numeral(value: Number, floor: float = 0.0, *, padded: bool = False) -> str:
    """Four significant digits and at most three decimals; more only where that would leave too few."""
    if isinstance(value, complex):
        floor = max(floor, noise_floor(abs(value)))
        imaginary = numeral(value.imag, floor)
        return f"{numeral(value.real, floor)}{'' if imaginary[0] == '−' else '+'}{imaginary}i"
    if isinstance(value, int):
        return str(value).replace("-", "−")
    if not isfinite(value):
        return "NaN" if value != value else "∞" if value > 0 else "−∞"
    size = abs(value)
    if size <= floor:
        return "0.000" if padded else "0"
    if size < 0.01 or size >= 1e6:
        text = f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    else:
        text = f"{value:.{3 if size < 10 else 2 if size < 100 else 1 if size < 1000 else 0}f}"
        if "." in text and not padded:
            text = text.rstrip("0").rstrip(".")
    return text.replace("-", "−")
