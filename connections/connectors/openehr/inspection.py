"""What an AQL query will give, and the mistakes in it that need no server to be found."""

import re

from connections.connectors.base.errors import QueryError
from connections.connectors.base.source import QueryShape, SourceColumn
from connections.connectors.openehr.aql.parser import parse
from connections.connectors.openehr.aql.syntax import Place, Select, classes_in, paths_in
from connections.connectors.openehr.options import AqlConnection
from connections.connectors.openehr.statement import Statement
from projects.problems import did_you_mean

# Attributes of the openEHR reference model, as they appear in cells.
_ATTRIBUTES = frozenset(
    """
    accuracy accuracy_is_percent action_archetype_id activities activity_id alternate_text archetype_details
    archetype_id archetype_node_id assigner careflow_step category change_type charset code_string
    commit_audit committer composer compression_algorithm content context contribution current_state data
    defining_code denominator description duration ehr_id ehr_status encoding end_time events expiry_time
    external_ref feeder_audit feeder_system_audit feeder_system_item_ids formalism formatting function
    guideline_id health_care_facility hyperlink id identifiers instruction_details instruction_id
    integrity_check integrity_check_algorithm is_modifiable is_queryable ism_transition issuer item items
    language lifecycle_state links location lower lower_included lower_unbounded magnitude magnitude_status
    mappings match math_function meaning media_type mode name namespace narrative normal_range normal_status
    null_flavour null_reason numerator origin original_content originating_system_audit
    originating_system_item_ids other_context other_details other_participations other_reference_ranges
    participations path performer period precision preferred_term property protocol provider purpose range
    reason relationship rm_version rows sample_count scheme setting size start_time state subject summary
    symbol system_id target template_id terminology_id territory thumbnail time time_committed time_created
    timing transition type uid units units_display_name units_system upper upper_included upper_unbounded
    uri value version_id wf_definition wf_details width workflow_id _type @class
    """.split()  # noqa: SIM905
)
_CLOCK = re.compile(r"(?i)\b(now|current_(date|time|date_time|timestamp))\s*\(")


def inspect(text: str, connection: AqlConnection) -> QueryShape:
    query = parse(text, connection.marker)
    first = query.selects[0]
    for select in query.selects:
        _check_names(select, connection)
        if len(select.columns) != len(first.columns):
            raise _error(select.columns[0].place, "Each part of a UNION needs the same number of columns.")
    return QueryShape(
        columns=tuple(map(SourceColumn, first.column_names, (column.text for column in first.columns))),
        parameters=query.parameters,
        # Better limits a query to one EHR by this parameter, whether the text uses it or not.
        optional_parameters=("ehr_id",) if connection.is_better else (),
        known_fields=_ATTRIBUTES,
        record_noun="composition",
        across_records=next(filter(None, map(_across_compositions, query.selects)), ""),
    )


def _across_compositions(select: Select) -> str:
    classes = list(classes_in(select.containment))
    if select.limit is not None or select.offset or any(each.top is not None for each in classes):
        return "a limit or an offset"
    if select.folds_rows:
        return "DISTINCT" if select.distinct else "an aggregate"
    if any(each.type == "FOLDER" for each in classes):
        return "a FOLDER, whose changes are no composition's"
    if any(_CLOCK.search(text) for text in (select.where_text, *(column.text for column in select.columns))):
        return "the current time"
    is_one = sum(each.type == "COMPOSITION" for each in classes) <= 1
    if not (is_one and Statement.of(select, "$", {}).by_composition()):
        return "rows that are not each from one COMPOSITION"
    return ""


def _check_names(select: Select, connection: AqlConnection) -> None:
    aliases: set[str] = set()
    for column in select.columns:
        if column.alias in aliases:
            raise _error(column.place, f'Two columns are named "{column.alias}".')
        aliases.update(filter(None, [column.alias]))

    variables = {each.variable for each in classes_in(select.containment) if each.variable}
    selected = paths_in(tuple(column.value for column in select.columns))
    tested = paths_in((select.where, tuple(ordering.path for ordering in select.order_by)))
    for paths, known in ((selected, variables), (tested, variables | aliases)):
        folded = {name.casefold() for name in known}
        for path in paths:
            name = path.steps[0].name
            if name.casefold() not in folded:
                raise _error(path.place, f'"{name}" is not defined in FROM.{did_you_mean(name, known)}')
    for path in paths_in(select.where):
        name = path.steps[0].name
        if name in aliases - variables and not connection.is_better:
            raise _error(path.place, f'EHRbase takes no alias in WHERE. Write the path of "{name}".')


def _error(place: Place | None, message: str) -> QueryError:
    return QueryError(message, place.line, place.column) if place else QueryError(message, 1, 1)
