"""JSON as users send it, read into values that every database can store, with no digit lost."""

import json
from decimal import Decimal
from typing import Any

import pydantic_core


def read_json(text: bytes) -> Any:
    """Raises `ValueError`, which quotes nothing of the text."""
    try:
        # It stops at 200 levels of nesting, and at half a surrogate pair, which no database takes.
        pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"This is not valid JSON: {error}.") from None
    if b"\\u0000" in text.replace(b"\\\\", b""):
        raise ValueError("This holds a NUL character.")
    return json.loads(text, parse_float=exact_float)


def exact_float(written: str | Decimal) -> float:
    number = float(written)
    try:
        if Decimal(repr(number)) == Decimal(written):
            return number
    except ArithmeticError:  # an exponent that even a decimal cannot have
        pass
    raise ValueError("A number has too many digits to be kept exactly. Round it to 15, or write it as text.")
