"""FHIR search takes the start of a value such as ge2025 for a comparison."""

import re

_COMPARISON = re.compile(r"(eq|ne|gt|lt|ge|le|sa|eb|ap)-?[0-9][0-9.:TZeE+ -]*($|[\\|,$])|[<>=~]")


def is_comparison(value: str) -> bool:
    """Only a number or time can follow a prefix, so an id such as eb3f09 is none."""
    return bool(_COMPARISON.match(value))
