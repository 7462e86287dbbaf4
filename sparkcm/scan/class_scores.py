"""Scores for several classes, as columns, an array, a map or a Spark ML vector, brought to one array of doubles."""

from dataclasses import replace

from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DoubleType, MapType, StructType

from sparkcm.errors import InputError
from sparkcm.scan import values
from sparkcm.sources.columns import Columns, Value, literal
from sparkcm.spec import limits

SCORES = ArrayType(DoubleType())


def is_vector(value: Value) -> bool:
    return isinstance(value.type, StructType) and value.type.names == ["type", "size", "indices", "values"]


def holds_several(value: Value) -> bool:
    return value.kind in ("array", "map") or is_vector(value)


def array_of(columns: Columns, given: list[Value]) -> tuple[Value, tuple[str, ...]]:
    """The scores in class order, and the classes."""
    first, classes = given[0], columns.job.classes
    if len(given) > 1:
        numbers = [values.number(value, "score") for value in given]
        roots = None if any(v.roots is None for v in given) else frozenset(r for v in given for r in v.roots or ())
        precision = first.precision if len({value.precision for value in given}) == 1 else "float64"
        array = Value(first.name, f"array({', '.join(v.sql for v in numbers)})", SCORES, roots, None, precision)
        names = tuple(value.name for value in given)
        if classes and len(classes) != len(names):
            raise InputError(f"There are {len(names)} score columns for {len(classes)} classes. Give one per class.")
        if set(classes) == set(names):  # the same names in another order: match by name
            array = replace(array, sql=f"array({', '.join(numbers[names.index(c)].sql for c in classes)})")
        return array, classes or names
    if isinstance(first.type, MapType):
        return _of_map(columns, first, first.type)
    at = first.sql
    if is_vector(first):
        position = f"CAST(nullif(array_position({at}.indices, i), 0) AS INT)"
        dense = f"transform(sequence(0, {at}.size - 1), i -> coalesce(try_element_at({at}.values, {position}), 0D))"
        array = first.through(f"IF({at}.type = 1, {at}.values, {dense})", SCORES)
    else:
        values.number(replace(first, type=first.type.elementType), "score")  # type: ignore[attr-defined]
        array = first.through(f"CAST({at} AS ARRAY<DOUBLE>)", SCORES)
    if not classes:
        sizes = columns.source.frame(first.roots).select(F.expr(f"size({array.sql})").alias("n")).where("n > 0").take(1)
        classes = _limited(first, [str(i) for i in range(sizes[0][0] if sizes else 2)])
    refusal = values.refusal_sql(
        f"The score {first.name!r} has a row of ",
        f"size({array.sql})",
        f" values, but there are {len(classes)} classes.",
    )
    checked = (
        f"CASE WHEN size({array.sql}) = {len(classes)} THEN {array.sql} WHEN size({array.sql}) > 0 THEN {refusal} END"
    )
    return replace(array, sql=checked), classes


def _of_map(columns: Columns, value: Value, kind: MapType) -> tuple[Value, tuple[str, ...]]:
    values.number(replace(value, type=kind.valueType), "score")
    by_text = f"transform_keys({value.sql}, (k, v) -> {values.class_sql('k', kind.keyType.typeName())})"
    classes = columns.job.classes
    if not classes:
        found = columns.source.frame(value.roots).select(F.expr(f"explode(map_keys({by_text}))")).distinct()
        classes = _limited(value, sorted(row[0] for row in found.take(limits.SCORED_CLASSES + 1)))
    # A class that a row leaves out ranks below those it lists: probability 0, or minus infinity beside logits.
    floor = f"IF(array_min(map_values({value.sql})) < 0, CAST('-Infinity' AS DOUBLE), 0D)"
    pick = f"transform({classes_sql(classes)}, c -> coalesce(CAST(try_element_at(m, c) AS DOUBLE), {floor}))"
    array = value.through(f"IF(size({value.sql}) > 0, transform(array({by_text}), m -> {pick})[0], NULL)", SCORES)
    return replace(array, precision="float32" if kind.valueType.typeName() == "float" else "float64"), classes


def _limited(value: Value, classes: list[str]) -> tuple[str, ...]:
    if not 0 < len(classes) <= limits.SCORED_CLASSES:
        raise InputError(f"The score {value.name!r} must cover between 1 and {limits.SCORED_CLASSES:,} classes.")
    return tuple(classes)


def classes_sql(classes: tuple[str, ...]) -> str:
    return f"array({', '.join(map(literal, classes))})"


def complete_sql(scores: str) -> str:
    """The array, or NULL if any of its scores is missing."""
    return f"IF(array_contains({scores}, CAST('NaN' AS DOUBLE)) = false, {scores}, NULL)"


def top_sql(scores: str) -> str:
    """The position, from 0, of the first of the highest scores."""
    return f"array_position({scores}, array_max({scores})) - 1"


def position_sql(label: Value, classes: tuple[str, ...]) -> str:
    """The label's position among the classes, from 1."""
    text, lower = values.class_sql(label.sql, label.kind), tuple(name.lower() for name in classes)
    exact, folded = (
        f"nullif(array_position({classes_sql(c)}, {t}), 0)" for c, t in ((classes, text), (lower, f"lower({text})"))
    )
    return f"CAST(coalesce({exact}, {folded}) AS INT)"


def rank_sql(scores: str, position: str) -> str:
    """The label's place when the classes are sorted by score. As for the top class, the first listed wins a tie."""
    own, before = f"try_element_at({scores}, {position})", f"slice({scores}, 1, {position} - 1)"
    ties = f"{position} - 1 - size(array_remove({before}, {own}))"
    return f"array_position(sort_array({scores}, false), {own}) + {ties}"
