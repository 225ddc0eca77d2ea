"""Describes a table from PostgreSQL's catalogue, in SQL that 9.6 accepts."""

from connections.connectors.base.errors import StepError
from connections.connectors.base.names import TableName
from connections.connectors.base.types import ColumnType, Kind
from connections.connectors.sql.database import Database, StoredColumn, StoredTable

RELATION = """
    SELECT c.oid::bigint, c.relkind::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname::text = {} AND c.relname::text = {}
"""
_COLUMNS = """
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod),
           CASE WHEN base.typtype = 'e' THEN 'text' ELSE base.typname::text END,
           CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE a.atttypmod END,
           a.attnotnull OR t.typnotnull,
           a.atthasdef OR t.typdefault IS NOT NULL OR coalesce(to_json(a) ->> 'attidentity', '') <> ''
    FROM pg_attribute a
    JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_type base ON base.oid = CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.oid END
    WHERE a.attrelid = {}::oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
"""
_DEPENDANTS = """
    WITH RECURSIVE family(id) AS (
        SELECT {0}::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)
    SELECT conrelid::regclass::text, confdeltype IN ('c', 'n', 'd'), conrelid <> confrelid
    FROM pg_constraint WHERE contype = 'f' AND confrelid IN (SELECT id FROM family)
    UNION
    SELECT 'the view ' || r.ev_class::regclass::text, false, true
    FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid
    WHERE d.classid = 'pg_rewrite'::regclass AND d.refobjid = {0}::oid AND r.ev_class <> d.refobjid
    ORDER BY 1
"""
_PLAIN_TYPES = {
    "text": ColumnType(Kind.STRING),
    "citext": ColumnType(Kind.STRING),
    "int2": ColumnType(Kind.INTEGER, bits=16),
    "int4": ColumnType(Kind.INTEGER, bits=32),
    "int8": ColumnType(Kind.INTEGER),
    "float4": ColumnType(Kind.DOUBLE, bits=32),
    "float8": ColumnType(Kind.DOUBLE),
    "bool": ColumnType(Kind.BOOLEAN),
    "date": ColumnType(Kind.DATE),
    "uuid": ColumnType(Kind.UUID),
    "json": ColumnType(Kind.JSON),
    "jsonb": ColumnType(Kind.JSON),
    "bytea": ColumnType(Kind.BINARY),
}
_TIMES = {"time": Kind.TIME, "timestamptz": Kind.TIMESTAMP, "timestamp": Kind.LOCAL_TIMESTAMP}
_HEADER = 4  # what a type modifier adds to the size that it stands for


def describe(database: Database, table: TableName) -> StoredTable | None:
    found = database.query(RELATION, table.schema, table.name)
    if not found:
        return None
    [(oid, relation_kind)] = found
    if relation_kind not in ("r", "p"):
        raise StepError(f'"{table}" is not a plain table (it may be a view). Choose another name.')
    columns = {
        name: StoredColumn(name, declared, _column_type(base, modifier), required, has_default, base)
        for name, declared, base, modifier, required, has_default in database.query(_COLUMNS, oid)
    }
    dependants = database.query(_DEPENDANTS, oid)
    return StoredTable(
        columns,
        identity=str(oid),
        cascades_into=[name for name, cascades, _ in dependants if cascades],
        needed_by=[name for name, _, is_another in dependants if is_another],
    )


def _column_type(name: str, modifier: int) -> ColumnType | None:
    if name in ("varchar", "bpchar"):
        return ColumnType(Kind.STRING, length=modifier - _HEADER if modifier >= 0 else None)
    if name in _TIMES:
        return ColumnType(_TIMES[name], fraction_digits=modifier if modifier >= 0 else 6)
    if name == "numeric":
        if modifier < 0:
            return ColumnType(Kind.DECIMAL)
        precision, scale = divmod(modifier - _HEADER, 2**16)
        # A negative scale is stored as a large one. Arrow holds at most 76 digits.
        return ColumnType(Kind.DECIMAL, precision=precision, scale=scale) if scale <= precision <= 76 else None
    return _PLAIN_TYPES.get(name)
