"""Reads JSON's numbers without rounding them."""

import math
from decimal import Decimal


def float_or_text(text: str) -> float | str:
    """Return a JSON number as a float, or as its text if a float would change it. It is for `parse_float`.

    Pydantic reads that text as a `Decimal` exactly, and as a `float` as closely as one can be.
    """
    number = float(text)
    return number if len(text) < 16 or math.isinf(number) or Decimal(repr(number)) == Decimal(text) else text
