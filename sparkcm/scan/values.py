"""Checking that a value's type suits its use, and the SQL that brings it to a common form."""

from dataclasses import replace

from pyspark.sql.types import DoubleType, NumericType, StringType

from sparkcm.errors import InputError
from sparkcm.sources import written
from sparkcm.sources.columns import Value, refusal_sql

NESTED = ("array", "map", "struct", "variant")
MISSING_TEXT = ("", "na", "n/a", "#n/a", "nan", "null", "none")


def scalar(value: Value, use: str) -> Value:
    if value.kind in (*NESTED, "interval"):
        raise InputError(f"The {use} {value.name!r} has the type {value.kind}. Name a field in it, or derive a value.")
    return value.through("CAST(NULL AS STRING)", StringType()) if value.kind == "void" else written.as_name(value)


def number(value: Value, use: str) -> Value:
    """The value as a double in SQL. Its Arrow form, if it has one, is cast when it is read."""
    if isinstance(value.type, NumericType) or value.kind in ("boolean", "void"):
        return replace(value, sql=f"CAST({value.sql} AS DOUBLE)")
    if value.kind != "string":
        raise InputError(f"The {use} {value.name!r} has the type {value.kind}. It must be a number.")
    missing = f"{value.sql} IS NULL OR lower(trim({value.sql})) IN {MISSING_TEXT}"
    after = "', which is not a number like 0.75. Correct it, or convert the column with SQL in [derive]."
    refusal = refusal_sql(f"The {use} {value.name!r} holds '", value.sql, after)
    return value.through(f"IF({missing}, NULL, coalesce(try_cast({value.sql} AS DOUBLE), {refusal}))", DoubleType())


def time(value: Value) -> Value:
    if value.kind not in ("timestamp", "timestamp_ntz", "date", "string", "int", "bigint"):
        raise InputError(f"The time {value.name!r} has the type {value.kind}. Use a timestamp, a date or date text.")
    return value


def class_sql(sql: str, kind: str) -> str:
    """A class as text, for matching it inside SQL."""
    if kind in ("float", "double", "decimal"):
        return f"CAST(try_cast({sql} AS BIGINT) AS STRING)"
    return f"nullif(trim(CAST({sql} AS STRING)), '')"
