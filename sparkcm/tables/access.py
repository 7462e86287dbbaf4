"""A run's tables, whether just computed or read back from a store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from sparkcm.runtime import parcels
from sparkcm.tables.run import Run
from sparkcm.tables.schemas import RUNS, TABLES

T = TypeVar("T")
Named = Iterable[tuple[str, pa.Table]]


def spark_schema(name: str) -> StructType:
    columns = TABLES[name].columns
    return StructType(
        [
            StructField(c.name, from_arrow_type(c.type, prefer_timestamp_ntz=True), metadata={"comment": c.comment})
            for c in columns
        ]
    )


class Tables(ABC):
    spark: SparkSession
    run: Run

    @property
    def names(self) -> list[str]:
        """The tables that the run fills, without `runs`."""
        written = {name for record in self.run.records.values() for name in record["tables"].split(",")}
        return [name for name in TABLES if name in written]

    def table(self, name: str) -> DataFrame:
        """A table's rows for the run's periods; none for a table that it does not fill."""
        if name in self.names:
            return self._table(name)
        rows = self.run.records.values() if name == RUNS.name else ()
        return self.spark.createDataFrame([[row.get(c) for c in RUNS.arrow.names] for row in rows], spark_schema(name))

    @abstractmethod
    def _table(self, name: str) -> DataFrame: ...

    def gather(self, names: Sequence[str], reduce: Callable[[Named], T]) -> list[T]:
        """Reduce each partition of these tables to one small object. Text may come dictionary-encoded."""

        def of(name: str) -> Callable[[parcels.Batches], T]:
            return lambda batches: reduce((name, pa.Table.from_batches([batch])) for batch in batches)

        return [each for name in names if name in self.names for each in parcels.gather(self._table(name), of(name))]


class Computed(Tables):
    """Tables held as parcels: the kind is the table, and the key the period."""

    def __init__(self, run: Run, packed: DataFrame) -> None:
        self.spark, self.run, self.parcels = packed.sparkSession, run, packed

    def _table(self, name: str) -> DataFrame:
        run = self.run

        def rows(batches: parcels.Batches) -> Iterator[pa.RecordBatch]:
            for parcel in parcels.unpack(batches):
                for batch in run.complete(parcel).to_batches(20_000):
                    yield from pa.Table.from_batches([batch]).cast(TABLES[name].arrow).to_batches()

        return parcels.of_kind(self.parcels, name).mapInArrow(rows, spark_schema(name))

    def gather(self, names: Sequence[str], reduce: Callable[[Named], T]) -> list[T]:
        run = self.run
        return parcels.gather(
            parcels.of_kind(self.parcels, *names),
            lambda batches: reduce((parcel.kind, run.complete(parcel)) for parcel in parcels.unpack(batches)),
        )
