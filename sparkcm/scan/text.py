"""The text of a key's values. Both scans come through here, so they cannot spell a segment differently."""

import json
import math
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sparkcm import columnar
from sparkcm.errors import InputError
from sparkcm.scan.plan import Key
from sparkcm.spec import limits
from sparkcm.spec.job import Grouping

NULL_TEXT, EMPTY_TEXT = "(null)", "(empty)"


def as_text(key: Key, column: columnar.Column, listed: tuple[str, ...] = ()) -> pa.DictionaryArray:
    """`listed` are the classes that the job names, which may be fractions."""
    if key.names:
        return columnar.rename(column, key.names.__getitem__)
    return columnar.map_values(column, partial(_spell, key, listed))


def _spell(key: Key, listed: tuple[str, ...], values: pa.Array) -> pa.Array:
    name = key.value.name
    if key.role == "class" and len(values) > limits.CLASSES:
        raise too_many_classes(repr(name))
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        single = values.type == pa.float32()
        head = [_number(value, single) for value in values[: 100 * limits.FRACTIONAL_SEGMENT_VALUES].to_pylist()]
        fractions = [text for text in head if text and ("." in text or "e-" in text)]
        if key.role == "class" and (stray := set(fractions) - set(listed)):
            raise InputError(
                f"The column {name!r} holds fractions such as {min(stray)}, so it is not a class. "
                f"Give a score with --score, or list such classes in the job's classes."
            )
        if len(fractions) > limits.FRACTIONAL_SEGMENT_VALUES and key.role == "segment":
            raise InputError(
                f"The column {name!r} is continuous, with values such as {fractions[0]}. "
                f'Cut it into bands in [derive]: {name}_band = {{ column = "{name}", edges = [...] }}.'
            )
        return pa.array(head + [_number(value, single) for value in values[len(head) :].to_pylist()], pa.string())
    if pa.types.is_timestamp(values.type):
        return pa.array(map(_moment, values.to_pylist()), pa.string())
    try:
        text = values.cast(pa.string())
    except pa.ArrowInvalid:
        raise InputError(f"The column {name!r} holds bytes that are not text. Derive hex({name}) instead.") from None
    if key.role != "class":
        return text
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def too_many_classes(where: str) -> InputError:
    return InputError(
        f"There are more than {limits.CLASSES:,} classes in {where}. Check that it is not an id or a score."
    )


def _number(value: float | Decimal, single: bool) -> str | None:
    if math.isnan(value):
        return None
    if math.isfinite(value) and value == int(value):
        return str(int(value))
    if isinstance(value, Decimal):
        return format(value, "f").rstrip("0")
    return pa.scalar(value, pa.float32()).cast(pa.string()).as_py() if single else repr(value)


def _moment(value: datetime) -> str:
    return (value.astimezone(UTC) if value.tzinfo else value).isoformat(sep=" ")


def segment_keys(grouping: Grouping, columns: list[columnar.Column], length: int) -> pa.Array:
    """Each row's segment as JSON, from the text of the grouping's columns."""
    if not grouping:
        return pa.repeat("{}", length)
    quote = json.JSONEncoder(ensure_ascii=False).encode
    members = [
        pc.binary_join_element_wise(
            quote(name), columnar.rename(column, quote).cast(pa.string()).fill_null("null"), ":"
        )
        for name, column in zip(grouping, columns, strict=True)
    ]
    return pc.binary_join_element_wise("{", pc.binary_join_element_wise(*members, ","), "}", "")


def segment_name(segment_key: str) -> str:
    """A segment for people to read: `KR, ios`."""
    values = json.loads(segment_key).values()
    return ", ".join(NULL_TEXT if value is None else value or EMPTY_TEXT for value in values) or "overall"
