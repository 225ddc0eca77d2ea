"""One SELECT as it is sent: the user's clauses, with the columns, bounds and order that paging adds."""

from dataclasses import dataclass, replace

from connections.connectors.base.source import Values
from connections.connectors.openehr.aql.syntax import Column, Path, Place, RmClass, Select, Step, classes_in, paths_in

_KEY_PATHS = {"COMPOSITION": "uid/value", "EHR": "ehr_id/value"}
_ONLY_IN_COMPOSITIONS = ("SECTION", "ENTRY", "OBSERVATION", "EVALUATION", "INSTRUCTION", "ACTION")


@dataclass(frozen=True)
class Statement:
    """The user's LIMIT and OFFSET are not in the text: readers apply them as they page."""

    select: Select
    marker: str
    values: Values
    from_text: str
    added_columns: tuple[str, ...] = ()
    bounds: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    # Beside the user's WHERE. Unlike the bounds, they are the same on every page.
    conditions: tuple[str, ...] = ()
    key: str = ""

    @classmethod
    def of(cls, select: Select, marker: str, values: Values) -> "Statement":
        paths = {column.alias: column.text for column in select.columns if isinstance(column.value, Path)}
        # Without a limit the order chooses no rows, and a table keeps none.
        ordering = select.order_by if select.limit is not None or select.offset else ()
        order = tuple(paths.get(o.text, o.text) + (" DESC" if o.descending else "") for o in ordering)
        statement = cls(select, marker, values, select.from_text, order=order)
        if marker != "$" or select.folds_rows:
            return statement
        # EHRbase orders only by a path that is selected, or leads to one that is.
        selected = tuple(_route(column.value) for column in select.columns if isinstance(column.value, Path))
        others = (o for o in ordering if not any(route.startswith(_route(o.path)) for route in selected))
        return statement.selecting(*(paths.get(o.text, o.text) for o in others))

    @property
    def paths(self) -> list[str]:
        return [*(column.text for column in self.select.columns), *self.added_columns]

    @property
    def names(self) -> tuple[str, ...]:
        own = self.select.column_names
        return (*own, *(f"#{position}" for position in range(len(own), len(self.paths))))

    @property
    def text(self) -> str:
        select = self.select
        columns = [f"{c.text} AS {c.alias}" if c.alias else c.text for c in select.columns]
        added = (*self.conditions, *self.bounds)
        own = f"({select.where_text})" if select.where_text and added else select.where_text
        conditions = " AND ".join(filter(None, (own, *added)))
        clauses = [
            "SELECT",
            "DISTINCT" if select.distinct else "",
            f"TOP {select.backward} BACKWARD" if select.backward else "",
            ", ".join([*columns, *self.added_columns]),
            f"FROM {self.from_text}",
            conditions and f"WHERE {conditions}",
            f"ORDER BY {', '.join(self.order)}" if self.order else "",
        ]
        return " ".join(filter(None, clauses))

    @property
    def selected_uid(self) -> str | None:
        if self.key.endswith(_KEY_PATHS["COMPOSITION"]):
            return self.key
        uids = (f"{each.variable}/uid/value" for each in _in_every_row(self.select) if each.type == "COMPOSITION")
        return next((uid for uid in uids if uid in self.paths), None)

    def selecting(self, *paths: str) -> "Statement":
        """With these paths among its columns."""
        missing = dict.fromkeys(path for path in paths if path not in self.paths)
        return replace(self, added_columns=(*self.added_columns, *missing))

    def by_composition(self) -> "Statement | None":
        """With the uid of each row's composition as its `key`. None unless each row has one."""
        keyed = self.keyed()
        return keyed[0] if keyed and keyed[1].endswith(_KEY_PATHS["COMPOSITION"]) else None

    def only_key(self) -> "Statement":
        """Without the columns that its conditions can do without."""
        named = {path.steps[0].name for path in paths_in(self.select.where)}
        key = Column(Path(tuple(map(Step, self.key.split("/")))), None, self.key, Place(1, 1))
        columns = (key, *(column for column in self.select.columns if column.alias in named))
        return replace(self, select=replace(self.select, columns=columns), added_columns=())

    def then_by(self, *terms: str) -> "Statement":
        ordered = {term.removesuffix(" DESC") for term in self.order}
        return replace(self, order=(*self.order, *dict.fromkeys(t for t in terms if t not in ordered)))

    def between(self, key: str, start: str | None, end: str | None) -> "Statement":
        """Limited to `start <= key < end`.

        These two operators give the same rows whether a server compares a composition's uid as a UUID or
        as text with its version behind it.
        """
        bounds, values = [], dict(self.values)
        for name, operator, value in (("etl_from", ">=", start), ("etl_to", "<", end)):
            if value is not None:
                name = _unused(name, set(values))
                bounds.append(f"{key} {operator} {self.marker}{name}")
                values[name] = value
        return replace(self, bounds=tuple(bounds), values=values)

    def keyed(self) -> "tuple[Statement, str] | None":
        """With a column that splits its rows into groups that no page edge or commit can mix, and its path.

        That is the composition's uid, or else the EHR's id. None if bounds would change the result.
        """
        if self.key:
            return self, self.key
        select = self.select
        classes = list(classes_in(select.containment))
        if select.limit is not None or select.offset or any(each.top is not None for each in classes):
            return None
        spare = _unused("etl_key", {each.variable or "" for each in classes} | set(select.column_names))
        chain, text, candidates = _in_every_row(select), self.from_text, []
        below_ehr = next((each for each in chain if each.type != "EHR"), None)
        if below_ehr and below_ehr.type.endswith(_ONLY_IN_COMPOSITIONS):
            start = below_ehr.type_end - len(below_ehr.type)
            candidates.append((f"{text[:start]}COMPOSITION {spare} CONTAINS {text[start:]}", f"{spare}/uid/value"))
        for rm_type, attribute in _KEY_PATHS.items():
            if found := next((each for each in chain if each.type == rm_type), None):
                named = text if found.variable else f"{text[: found.type_end]} {spare}{text[found.type_end :]}"
                candidates.append((named, f"{found.variable or spare}/{attribute}"))
        if not any(each.type == "EHR" for each in classes):
            candidates.append((f"EHR {spare} CONTAINS {self.from_text}", f"{spare}/ehr_id/value"))
        for from_text, key in candidates:
            # Another column would change what DISTINCT and aggregates fold together.
            if key in self.paths or not select.folds_rows:
                return replace(self.selecting(key), from_text=from_text, key=key), key
        return None


def _route(path: Path) -> str:
    return "".join(f"{step.name}/" for step in path.steps)


def _in_every_row(select: Select) -> list[RmClass]:
    """The classes of FROM down to the first AND, OR or NOT."""
    chain = []
    link = select.containment
    while isinstance(link, RmClass):
        chain.append(link)
        if link.negated or link.contains is None:
            break
        link = link.contains
    return chain


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
