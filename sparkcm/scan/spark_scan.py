"""The Spark scan: the reference, for any DataFrame, table, join or SQL expression."""

from collections.abc import Iterator, Mapping
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkcm import columnar
from sparkcm.runtime import cluster, parcels
from sparkcm.scan import tally, text
from sparkcm.scan.buckets import bucket_sql
from sparkcm.scan.packing import ColumnSet
from sparkcm.scan.plan import ACTUAL, MODEL, PERIOD, Plan
from sparkcm.scan.planner import BASELINE
from sparkcm.sources.columns import Value, literal, refusal_sql
from sparkcm.sources.labels import LABEL
from sparkcm.sources.source import Source

CELL_BUDGET = 500_000  # each further column set costs Spark almost as much as the first
PREVIEW_ROWS = 10_000


def scan(source: Source, plan: Plan) -> tuple[DataFrame, int]:
    """Partial tallies, and into how many partitions to merge them."""
    sets = tally.column_sets(plan, _sizes(source, plan), CELL_BUDGET)
    keyed = rows(source, plan, {})
    if len(sets) == 1:
        groups = keyed.groupBy(*sets[0].keys)
    else:
        members = {key: [i for i, each in enumerate(sets) if key in each.keys] for key in plan.keys}
        keyed = keyed.selectExpr("*", f"explode(array({', '.join(map(str, range(len(sets))))})) AS column_set")
        masked = (f"IF(column_set IN ({', '.join(map(str, ids))}), {key}, NULL)" for key, ids in members.items() if ids)
        names = (key for key, ids in members.items() if ids)
        groups = keyed.groupBy("column_set", *(F.expr(sql).alias(key) for sql, key in zip(masked, names, strict=True)))
    sums = ["count(*) AS n"] + ["sum(weight) AS weight", "sum(weight * weight) AS weight_sq"] * bool(plan.weight)
    cells = groups.agg(*map(F.expr, sums))
    return cells.mapInArrow(partial(_roll_up, plan, sets), from_arrow_schema(tally.SCHEMA)), cluster.width(source.spark)


def rows(source: Source, plan: Plan, extra: Mapping[str, Value], limit: int | None = None) -> DataFrame:
    """The rows that pass the filter, as the plan's keys, its weight and the extra values."""
    roots = [value.roots for value in (*plan.values, *extra.values())]
    needed = None if None in roots else {root for each in roots for root in each or ()}
    frame = source.frame(needed)
    for term in plan.dates:
        frame = frame.where(F.expr(term))
    if limit:
        frame = frame.limit(limit)
    if plan.where:
        frame = frame.where(F.expr(plan.where.sql))
    for name, value in plan.lets.items():
        frame = frame.selectExpr("*", f"{value.sql} AS {name}")
    if plan.items:
        frame = frame.selectExpr("*", f"explode({plan.items}) AS _sparkcm_item")
    selected = {name: _key_sql(plan, name) for name in plan.keys} | {name: value.sql for name, value in extra.items()}
    if plan.weight:  # a bad weight turns its sum to NaN, which is refused
        selected["weight"] = f"IF({plan.weight.sql} >= 0, {plan.weight.sql}, CAST('NaN' AS DOUBLE))"
    ids = {f"id_{i}": value.sql for i, value in enumerate(plan.row_id)}
    frame = frame.selectExpr(*(f"{sql} AS {name}" for name, sql in (selected | ids).items()))
    return _paired(frame, plan, list(ids)) if ids else frame


def _key_sql(plan: Plan, name: str) -> str:
    key = plan.keys[name]
    if key.role == "time":
        return plan.clock.coarse_sql(key.value)
    return bucket_sql(key.value.sql, key.edges) if key.edges else key.value.sql


def _paired(frame: DataFrame, plan: Plan, ids: list[str]) -> DataFrame:
    """Put into BASELINE what the baseline's row with the same id, at the same coarse time, has there."""
    # Rows without an id have no partner; a made-up number keeps them from piling into one task.
    lone = F.expr(f"IF({' OR '.join(f'{name} IS NULL' for name in ids)}, monotonically_increasing_id(), -1)")
    same_row = [*ids, "lone", *([PERIOD] if PERIOD in plan.keys and plan.keys[PERIOD].value.kind != "string" else [])]
    frame = frame.withColumn("lone", lone).repartition(*same_row)
    copies = F.count("*").over(Window.partitionBy(*same_row, MODEL))
    refusal = refusal_sql("One model has several rows with the row_id ", ids[0], ". Name columns that are unique.")
    own = F.expr(f"IF(CAST({MODEL} AS STRING) = {literal(plan.measures[-1].baseline)}, {BASELINE}, NULL)")
    partner = F.when(copies > 1, F.expr(refusal)).otherwise(F.max(own).over(Window.partitionBy(*same_row)))
    return frame.withColumn(BASELINE, partner).drop("lone", *ids)


def _sizes(source: Source, plan: Plan) -> dict[str, int]:
    """Guess how many values each key has from the first rows, and refuse a continuous column before the real work."""
    guessed = dict.fromkeys(plan.keys, 2)
    suspect = any(key.value.kind in ("float", "double", "decimal") and not key.edges for key in plan.keys.values())
    if not suspect and len(plan.groupings) <= 2 and len(plan.measures) == 1:
        return guessed
    if source.unjoined:
        alone, kind = source.unjoined, source.schema[LABEL].dataType
        source = Source.of(alone.frame(None).withColumn(LABEL, F.lit(None).cast(kind)), alone.name, "")
    found = rows(source, plan, {}, PREVIEW_ROWS).select(*plan.keys).collect()
    for (name, key), column in zip(plan.keys.items(), zip(*found, strict=True), strict=False):
        distinct = {bytes(v) if isinstance(v, bytearray) else v for v in column}  # Spark 3.5's binary
        if key.value.kind in ("float", "double", "decimal") and not key.edges and not plan.clock.window:
            text.as_text(key, pa.array(distinct, pa.float32() if key.value.kind == "float" else None), plan.classes)
        # A sample that keeps finding new values has seen few of them.
        guessed[name] = len(distinct) * (20 if len(distinct) > PREVIEW_ROWS // 4 else 1)
    return guessed | {ACTUAL: max(guessed[ACTUAL], 2)}


def _roll_up(plan: Plan, sets: list[ColumnSet[tally.Demand]], batches: parcels.Batches) -> Iterator[pa.RecordBatch]:
    def cells() -> Iterator[pa.RecordBatch]:
        counts = tally.Tally(plan, sets)
        for batch in batches:
            table = pa.Table.from_batches([batch])
            for number, part in columnar.split_by(table, "column_set") if len(sets) > 1 else [(0, table)]:
                sums = [name for name in columnar.SUMS if name in part.column_names]
                part = tally.dated(plan, part.select([*sets[number].keys, *sums]))
                if plan.weight:
                    tally.check_weights(plan, columnar.numbers(part["weight"]))
                yield from counts.add(number, columnar.encoded(part, sets[number].keys))
        yield from counts.finish()

    return tally.reported(cells())
