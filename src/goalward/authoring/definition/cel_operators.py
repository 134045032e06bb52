"""Makes CEL's operators work on the values of Python messages.

CEL has no decimals and no dates, and will not multiply a float by an integer. Its library offers no way to overload an
operator, so each one is rewritten as a call, `a * b` as `_operate('*', a, b)`. That call makes the operands fit, and
leaves the rest to CEL.
"""

import datetime
import decimal
import functools
import operator
import re
from collections.abc import Collection
from typing import Any

OPERATE = "_operate"

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')
    | [bB]?(?:\"\"\"(?:\\.|.)*?\"\"\"|'''(?:\\.|.)*?'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    | \d*\.?\d+[eE][+-]?\d+ | \d*\.\d+ | \w+ | `[^`]*` | [<>=!]= | && | \|\| | \S""",
    re.VERBOSE | re.DOTALL,
)
_SEPARATORS = (",", ":", "?", "&&", "||")
_LEVELS = (("<", "<=", ">", ">=", "==", "!=", "in"), ("+", "-"), ("*", "/", "%"))
"""The binary operators, the loosest first."""
_OPERATORS = {symbol for level in _LEVELS for symbol in level}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@functools.lru_cache(maxsize=1024)
def compiled(source: str) -> Any:
    """Return a CEL program. Raises ValueError if the source is not valid."""
    import cel

    return cel.compile(source)


@functools.lru_cache(maxsize=1024)
def with_calls(source: str) -> str:
    """Return valid CEL with each binary operator written as a call of OPERATE."""
    groups: list[list[str]] = [[]]
    for token in _TOKEN.findall(source):
        if token in ("(", "[", "{"):
            groups.append([token])
        elif token in (")", "]", "}"):
            opening, *inner = groups.pop()
            groups[-1].append(opening + _rewritten(inner) + token)
        elif not token.startswith("//"):
            groups[-1].append(token)
    return _rewritten(groups[0])


def _rewritten(tokens: list[str]) -> str:
    """Return tokens as source. Each bracket is one token here, whose inside has been rewritten already."""
    for position, token in enumerate(tokens):
        if token in _SEPARATORS:
            return f"{_rewritten(tokens[:position])} {token} {_rewritten(tokens[position + 1 :])}"
    if any(re.fullmatch(r"(0x[\da-fA-F]+|\d+)[uU]|uint", token) for token in tokens):
        return " ".join(tokens)  # An unsigned number would come back from Python as a signed one.
    for level in _LEVELS:
        for position in range(len(tokens) - 1, 0, -1):
            if tokens[position] in level and tokens[position - 1] not in (*_OPERATORS, "!", "."):
                left, right = _rewritten(tokens[:position]), _rewritten(tokens[position + 1 :])
                return f"{OPERATE}('{tokens[position]}', {left}, {right})"
    return " ".join(tokens)


def operate(decimals: Collection[decimal.Decimal], symbol: str, left: Any, right: Any) -> Any:
    """Return `left symbol right`. If the expression reads any `decimals`, fractions are computed as decimals."""
    if symbol == "in" and isinstance(right, list):
        return any(operate(decimals, "==", left, item) for item in right)
    if {type(left), type(right)} in ({float}, {float, int}):
        if symbol not in (*_ARITHMETIC, "%"):
            _check_comparable(decimals, left, right)
        elif symbol == "%" or (decimals and right):
            return float(_ARITHMETIC.get(symbol, operator.mod)(_decimal(left), _decimal(right)))
        else:
            left, right = float(left), float(right)
    elif _is_time(left) or _is_time(right) or (symbol == "-" and isinstance(left, str)):
        left, right = _as_time(left), _as_time(right)
    return compiled(f"a {symbol} b").execute({"a": left, "b": right})


def _decimal(number: float) -> decimal.Decimal:
    return decimal.Decimal(repr(number))


def _check_comparable(decimals: Collection[decimal.Decimal], left: float, right: float) -> None:
    """Raise ValueError if two numbers look equal only because a decimal has more digits than a float keeps."""
    if left == right and any(float(one) == left and one != _decimal(float(one)) for one in decimals):
        raise ValueError(f"a decimal near {left} has too many digits to be compared here; use a Python predicate")


def _is_time(value: Any) -> bool:
    return isinstance(value, datetime.datetime | datetime.timedelta)


def _as_time(value: Any) -> Any:
    """Return a date, which CEL gets as text, as the start of that day in UTC. Any other value stays as it is."""
    is_date = isinstance(value, str) and _DATE.fullmatch(value)
    return datetime.datetime.fromisoformat(value).replace(tzinfo=datetime.UTC) if is_date else value
