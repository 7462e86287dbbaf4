"""A run, and the columns that it adds to every table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkcm import columnar
from sparkcm.runtime.parcels import Parcel
from sparkcm.scan.outputs import threshold_of
from sparkcm.scan.text import segment_name
from sparkcm.spec import periods
from sparkcm.spec.job import Job
from sparkcm.tables.schemas import TABLES
from sparkcm.tables.task import Task

Record = dict[str, Any]  # a row of `runs`

# Spark's cache fills a batch until it passes 4 MB, and holds many batches on its heap. Just under, each would get two.
PARCEL_BYTES = 5 << 20


@dataclass(frozen=True)
class Run:
    job: Job
    task: Task
    grain: str
    records: Mapping[str, Record]  # by period, in order of time

    def complete(self, parcel: Parcel) -> pa.Table:
        """A parcel's rows with all of its table's columns, in order. Text may be dictionary-encoded."""
        rows, period = parcel.table, parcel.key
        fixed = {
            "evaluation": self.job.name,
            "grain": self.grain,
            "period": period,
            "run_id": self.records[period]["run_id"],
        }
        derived = {"segment": columnar.rename(rows["segment_key"], segment_name)}
        if "decision" in rows.column_names:
            derived["threshold"] = columnar.lookup(rows["decision"], threshold_of, float)
        count = rows.num_rows
        derived |= {
            name: pa.array(np.full(count, np.datetime64(edge, "us")))
            for name, edge in zip(("period_start", "period_end"), periods.bounds(period, self.grain), strict=True)
            if edge
        }
        rows = columnar.with_columns(rows, **fixed, **derived)
        given = dict(zip(rows.column_names, map(columnar.whole, rows.columns), strict=True))

        def column(field: pa.Field) -> pa.Array:
            if (array := given.get(field.name)) is None:
                return pa.nulls(count, field.type)
            if pa.types.is_floating(array.type):
                array = _nan_to_null(array)
            return array if array.type == field.type or pa.types.is_dictionary(array.type) else array.cast(field.type)

        return pa.table({field.name: column(field) for field in TABLES[parcel.kind].arrow})


def stray_rows(table: str) -> str:
    """The start of a message that a period ends."""
    return f"The table {table} holds rows of a run that runs does not list. Run the job again for "


def _nan_to_null(array: pa.Array) -> pa.Array:
    values = columnar.numbers(array)
    undefined = np.isnan(values)
    return pa.array(values, mask=undefined) if undefined.any() else array


def table_parcels(name: str, rows: pa.Table) -> Iterator[Parcel]:
    """Rows of an output table as parcels, keyed by period.

    The rows need `period`, `model`, `segment_by`, `segment_key` and their own columns. NaN stands for NULL, and a
    column that is left out is NULL.
    """
    step = PARCEL_BYTES // (8 * rows.num_columns)
    for period, part in columnar.split_by(rows, "period"):
        for start in range(0, part.num_rows, step):
            yield Parcel(name, period, part.slice(start, step).drop(["period"]))
