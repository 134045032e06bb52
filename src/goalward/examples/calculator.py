"""Exact arithmetic without `eval`. Every intermediate value is bounded, so no input takes long."""

import ast
import operator
import re
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from goalward import ToolError

_MAX_LENGTH = 300
_MAX_BITS = 2000
_SYMBOLS = str.maketrans({"×": "*", "·": "*", "÷": "/", "−": "-", "–": "-", "^": "**"})
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?![\d,])")
_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_TOO_LARGE = "the numbers get too large to work out (over about 600 digits)"
_NOT_ARITHMETIC = "that is not arithmetic; use numbers, + - * / ** % and brackets"


def evaluate(expression: str) -> str:
    """Return the value of an arithmetic expression as text: a whole number in full, or about 12 decimals.

    It accepts what people and models type, such as ×, ÷, ^, "3 x 4" and "1,000".

    Raises:
        ToolError: The text is not arithmetic, is too long, divides by zero, or gives too large a number.
    """
    if len(expression) > _MAX_LENGTH:
        raise ToolError(f"the expression is over {_MAX_LENGTH} characters")
    text = _GROUPED.sub(lambda number: number[0].replace(",", ""), " ".join(expression.split()).translate(_SYMBOLS))
    if "," in text:
        raise ToolError("a comma may only group thousands, as in 1,000; write decimals with a point")
    text = re.sub(r"(?<![\d.])0+(?=\d)", "", re.sub(r"(?<=[\d)]) ?[xX] ?(?=[-\d(.])", "*", text))
    try:
        value = _value(ast.parse(text, mode="eval").body, text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ToolError(_NOT_ARITHMETIC) from None
    except ZeroDivisionError:
        raise ToolError("division by zero is undefined") from None
    except OverflowError:
        raise ToolError(_TOO_LARGE) from None
    if value.denominator == 1:
        return str(value.numerator)
    digits = Context(prec=12 + len(str(abs(int(value)))))
    return format(digits.divide(value.numerator, value.denominator).normalize(digits), "f")


def _value(node: ast.expr, text: str) -> Fraction:
    """Evaluate a node of the parsed `text`. Numbers are read from the text, so that 0.1 is exactly a tenth."""
    match node:
        case ast.Constant(value=int() | float()) if not isinstance(node.value, bool):
            written = ast.get_source_segment(text, node) or ""
            if not re.fullmatch(r"[\d.]+([eE][-+]?\d{1,3})?", written):
                raise OverflowError if re.fullmatch(r"[\d.]+[eE][-+]?\d+", written) else ValueError
            result = Fraction(Decimal(written))
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            result = _value(node.operand, text) * (-1 if isinstance(node.op, ast.USub) else 1)
        case ast.BinOp(op=ast.Pow()):
            result = _power(_value(node.left, text), _value(node.right, text))
        case ast.BinOp() if type(node.op) in _OPERATIONS:
            result = Fraction(_OPERATIONS[type(node.op)](_value(node.left, text), _value(node.right, text)))
        case _:
            raise ValueError
    if _bits(result) > _MAX_BITS:
        raise OverflowError
    return result


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    """Return `base ** exponent`. A fractional exponent gives a result that is rounded to 15 digits."""
    if (_bits(base) - 1) * abs(exponent) > _MAX_BITS:  # Estimate the size first: a huge power takes long to compute.
        raise OverflowError
    result = base**exponent
    if isinstance(result, complex):
        raise ToolError("a negative number has no real root of that kind")
    return Fraction(f"{result:.15g}") if isinstance(result, float) else Fraction(result)


def _bits(value: Fraction) -> int:
    """Return a fraction's size: the bits in its numerator or its denominator, whichever has more."""
    return max(value.numerator.bit_length(), value.denominator.bit_length())
