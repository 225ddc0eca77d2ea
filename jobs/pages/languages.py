"""What the portal says and offers for each query language."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from connections.connectors.openehr.starters import STARTERS, Starter
from projects.models import Project

_AQL_FROM = re.compile(
    r"\bFROM\s+(EHR|VERSION|COMPOSITION|SECTION|OBSERVATION|EVALUATION|INSTRUCTION|ACTION|CLUSTER)[\s\[]", re.IGNORECASE
)
_AQL_ONLY = re.compile(r"[^\W\d]/[^\W\d]|\bCONTAINS\s+\w|\bFROM\s+(EHR|COMPOSITION)\s+\w\b", re.IGNORECASE)


@dataclass(frozen=True)
class Language:
    """`marker` stands before a parameter's name. With `has_data_values`, an object is one value with its units."""

    name: str
    marker: str = "$"
    example: str = ""
    advice: str = ""
    starters: Sequence[Starter] = ()
    has_builder: bool = False
    has_data_values: bool = False


AQL = Language("AQL", starters=STARTERS, has_builder=True, has_data_values=True)
SQL = Language(
    "SQL",
    marker=":",
    example="SELECT id, ward, admitted_at FROM admissions WHERE admitted_at >= :since",
    advice="One SELECT, in the database's own dialect. Where the connection allows procedures, "
    "CALL name(:parameter) reads the rows of one.",
)


def language_named(name: str) -> Language:
    return {each.name: each for each in (AQL, SQL)}.get(name) or Language(name or "Query")


def language_of(query: str) -> Language:
    """A guess, for a template, which has no connection to tell."""
    return AQL if _AQL_FROM.search(query) and _AQL_ONLY.search(query) else SQL


def library(project: Project, language: Language | None = None) -> dict[str, str]:
    """The queries of starters and of the project's templates, by name."""
    starters = {each.name: each.query for each in (language or AQL).starters}
    own = project.templates.values_list("name", "query")
    return starters | {name: query for name, query in own if language in (None, language_of(query))}
