"""A job as users write it, and as the engine gets it."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, field_validator, model_validator

from connections.connectors.base.names import RESERVED_PREFIX, TableName
from connections.connectors.base.source import SuggestedColumn
from connections.connectors.base.target import Action, TargetColumn
from connections.connectors.base.types import ColumnType, Kind
from jobs.engine.parameter_values import query_values
from jobs.engine.views import WrittenView, source_text
from projects.definition import NAME_LENGTH, Definition, Name, invalid, printable, refuse_repeats
from projects.problems import Problem, one_of

MAX_COLUMNS = 1000
MAX_KEY_COLUMNS = 16
DEFAULT_SET = "default"

# Databases cannot index these, or do not compare them exactly.
_NOT_IN_A_KEY = (Kind.DOUBLE, Kind.JSON, Kind.BINARY)
# Text is left out, as each database orders it in its own way.
_ORDERED = (Kind.INTEGER, Kind.DECIMAL, Kind.DOUBLE, Kind.DATE, Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP)


def _as_list(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


def _in_capitals(text: Any) -> Any:
    return text.upper() if isinstance(text, str) else text


class MappedColumn(Definition):
    column: Name = Field(description="The name in the table.")
    source: str = Field(
        "",
        alias="from",
        max_length=2000,
        description="A column of the query, then fields. Left out: `column`.",
    )
    type: str = Field("STRING", description="One of the column types.")
    required: bool = Field(False, description="Rejects a row that has no value here.")
    unit: str = Field("", max_length=100, description="Rejects a magnitude in any other unit.")
    partial_dates: Literal["reject", "start"] = Field("reject", description="`start` reads 2019-01 as 2019-01-01.")
    index: bool = Field(False, description="Gives the column an index.")
    comment: Annotated[str, AfterValidator(printable)] = Field(
        "", max_length=1000, description="Becomes the column's comment in the database."
    )

    @model_validator(mode="before")
    @classmethod
    def _rejoin_decimal(cls, data: Any) -> Any:
        """Between braces, YAML takes the comma of an unquoted DECIMAL(10,2) for the end of the field."""
        if isinstance(data, dict) and re.fullmatch(r"\w+ *\(\d+", str(data.get("type"))):
            for name, value in data.items():
                if value is None and re.fullmatch(r"\d+ *\)", name):
                    return {**{k: v for k, v in data.items() if k != name}, "type": f"{data['type']},{name}"}
        return data

    @field_validator("column")
    @classmethod
    def _not_reserved(cls, name: str) -> str:
        if name.lower().startswith(RESERVED_PREFIX):
            raise ValueError(f"Names that begin with {RESERVED_PREFIX} are kept for etlportal's own columns.")
        return name

    @field_validator("type")
    @classmethod
    def _known_type(cls, text: str) -> str:
        return str(ColumnType.parse(text))

    @model_validator(mode="after")
    def _options_suit_the_type(self) -> Self:
        kind = self.column_type.kind
        if self.unit and not kind.is_number:
            raise invalid(Problem(("unit",), "A unit needs the type INTEGER, DECIMAL or DOUBLE."))
        if self.index and kind in (Kind.JSON, Kind.BINARY):
            raise invalid(Problem(("index",), f"A column of the type {kind} cannot have an index."))
        if self.partial_dates == "start" and kind not in (Kind.DATE, Kind.TIMESTAMP, Kind.LOCAL_TIMESTAMP):
            raise invalid(Problem(("partial_dates",), "This needs the type DATE, TIMESTAMP or LOCAL_TIMESTAMP."))
        return self

    @classmethod
    def suggested(cls, column: SuggestedColumn) -> Self:
        source = "" if column.source == column.name else column.source
        return cls.parse({"column": column.name, "from": source, "type": str(column.type)})

    @property
    def column_type(self) -> ColumnType:
        return ColumnType.parse(self.type)


class ParameterSetDefinition(Definition):
    name: Name = Field(description="Unique in the job.")
    values: Annotated[dict[str, Any] | list[dict[str, Any]], BeforeValidator(query_values)] = Field(
        {}, description="The query's parameters. With a list, the query runs for each and is published once."
    )
    action: Annotated[Action, BeforeValidator(_in_capitals)] = Field(
        Action.TRUNCATE, description="What happens to the table. Required where a job has several sets."
    )
    error_limit: int | None = Field(0, ge=0, le=2**31 - 1, description="How many rejects are allowed. null: any.")
    delete_table_after_fail: bool = Field(False, description="Drops the table if the step fails.")
    allow_empty: bool = Field(False, description="Lets a load with no rows replace existing ones.")

    @property
    def runs(self) -> list[dict[str, Any]]:
        return self.values if isinstance(self.values, list) else [self.values]


def _table(text: str) -> str:
    TableName.parse(printable(text.strip()))
    return text.strip()


def _plain_line_ends(query: str) -> str:
    if "\0" in query:
        raise ValueError("The query holds a NUL character.")
    return query.replace("\r\n", "\n").rstrip()


Query = Annotated[str, AfterValidator(_plain_line_ends)]


class Extraction(Definition):
    """What is asked of a source."""

    query: Query = Field("", description="AQL, HFQL or SQL, with parameters as $name or :name.")
    view: WrittenView = Field(None, description="For a FHIR server, in place of `query`: a SQL-on-FHIR ViewDefinition.")

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if self.view is not None and self.query:
            raise invalid(Problem(("view",), "Give either a query or a view."))
        if self.view is None and "query" not in self.model_fields_set:
            raise invalid(Problem(("query",), "This field is required."))
        return self

    @property
    def text(self) -> str:
        return source_text(self.query, self.view)


class _Reading(Definition):
    """Apart only so that a job is written with these first."""

    name: Name = Field(description="Unique in the project.")
    source: Name = Field(description="A connection's name.")


class JobDefinition(Extraction, _Reading):
    target: Name = Field(description="A connection's name.")
    table: Annotated[str, Field(min_length=1, max_length=300), AfterValidator(_table)] = Field(
        description="`table` or `schema.table`."
    )
    adopt_table: bool = Field(False, description="Lets the job change rows that this project never loaded.")
    key: Annotated[list[Name], BeforeValidator(_as_list)] = Field(
        [], max_length=MAX_KEY_COLUMNS, description="The columns by which MERGE and REPLACE find rows. Indexed."
    )
    keep_latest_by: Annotated[str, StringConstraints(strip_whitespace=True, max_length=NAME_LENGTH)] = Field(
        "", description="For MERGE: a column whose highest value wins, among the rows read and against the table."
    )
    mapping: list[MappedColumn] = Field(
        [], max_length=MAX_COLUMNS, description="Left out: the stored one, or one made at the first run."
    )
    parameter_sets: list[ParameterSetDefinition] = Field(
        [], validate_default=True, description="Left out: one named `default`, with TRUNCATE."
    )

    @field_validator("mapping")
    @classmethod
    def _distinct_columns(cls, mapping: list[MappedColumn]) -> list[MappedColumn]:
        refuse_repeats([mapped.column for mapped in mapping], "column", "a column")
        return mapping

    @field_validator("parameter_sets")
    @classmethod
    def _distinct_sets(cls, sets: list[ParameterSetDefinition]) -> list[ParameterSetDefinition]:
        refuse_repeats([each.name for each in sets], "name", "a parameter set")
        silent = [position for position, each in enumerate(sets) if "action" not in each.model_fields_set]
        if silent and len(sets) > 1:
            message = f"With several parameter sets, each must state its action: {', '.join(Action)}."
            raise invalid(*(Problem((position, "action"), message) for position in silent))
        return sets or [ParameterSetDefinition(name=DEFAULT_SET)]

    @model_validator(mode="after")
    def _key_suits_the_actions(self) -> Self:
        actions = [each.action for each in self.parameter_sets]
        if not self.key and (keyed := next((action for action in actions if action.needs_key), None)):
            raise invalid(Problem(("key",), f"The action {keyed} needs a key: the columns that tell rows apart."))
        if len(set(self.key)) < len(self.key):
            raise invalid(Problem(("key",), "A column is named twice."))
        if self.keep_latest_by and Action.MERGE not in actions:
            raise invalid(Problem(("keep_latest_by",), "This needs a parameter set with the action MERGE."))
        if self.keep_latest_by in self.key:
            raise invalid(Problem(("keep_latest_by",), "This must be a column outside the key."))
        return self

    def key_problems(self) -> list[Problem]:
        """For a job that has its mapping."""
        kinds = {mapped.column: mapped.column_type.kind for mapped in self.mapping}
        named = [("key", name) for name in self.key] + [("keep_latest_by", self.keep_latest_by)]
        problems = []
        for field, name in named:
            if name and name not in kinds:
                problems.append(Problem((field,), f'The mapping has no column "{name}".{one_of(name, kinds)}'))
            elif field == "key" and kinds[name] in _NOT_IN_A_KEY:
                problems.append(Problem((field,), f'"{name}" is of the type {kinds[name]}, which cannot be in a key.'))
            elif field != "key" and name and kinds[name] not in _ORDERED:
                problems.append(Problem((field,), f'"{name}" must be a number, a date or a timestamp.'))
        return problems

    def target_columns(self) -> list[TargetColumn]:
        """A row with no key could never be found again, and one with no `keep_latest_by` not be compared."""
        needed = {*self.key, self.keep_latest_by}
        return [
            TargetColumn(
                each.column,
                each.column_type,
                required=each.required or each.column in needed,
                in_key=each.column in self.key,
                decides_latest=each.column == self.keep_latest_by,
                indexed=each.index,
                comment=each.comment,
            )
            for each in self.mapping
        ]

    @property
    def table_name(self) -> TableName:
        return TableName.parse(self.table)

    def dump(self) -> dict[str, Any]:
        # The action decides what is deleted, so it is written even where it is the default.
        sets = [{"name": each.name, "action": each.action.value, **each.dump()} for each in self.parameter_sets]
        return {**super().dump(), "parameter_sets": sets}
