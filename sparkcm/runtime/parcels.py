"""Parcels: whole Arrow tables carried through Spark as single rows.

Spark turns each of its rows into Arrow and back at about a microsecond apiece. A parcel pays that once per table,
and lets one task emit several tables with different columns.
"""

import gc
import itertools
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcm import columnar
from sparkcm.errors import InputError
from sparkcm.spec import limits

T = TypeVar("T")
Batches = Iterable[pa.RecordBatch]

SCHEMA = "kind string, key string, payload binary"


class Parcel(NamedTuple):
    kind: str
    key: str
    table: pa.Table


def pack(parcel: Parcel) -> pa.RecordBatch:
    table = columnar.concat([parcel.table])
    # A slice drags its parent's whole dictionary along.
    large = [f.name for f in table.schema if pa.types.is_dictionary(f.type) and _bloated(table[f.name])]
    table = columnar.with_columns(table, **{name: columnar.compact(columnar.encode(table[name])) for name in large})

    def write(sink: pa.NativeFile) -> int:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return sink.tell()

    payload = pa.allocate_buffer(write(pa.MockOutputStream()))  # measured first: a growing buffer doubles
    write(pa.FixedSizeBufferWriter(payload))
    offsets = pa.array([0, payload.size], pa.int32()).buffers()[1]
    binary = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, payload])
    return pa.record_batch([pa.array([parcel.kind]), pa.array([parcel.key]), binary], ["kind", "key", "payload"])


def _bloated(column: pa.ChunkedArray) -> bool:
    return column.num_chunks > 0 and len(column.chunk(0).dictionary) > max(256, len(column) // 64)


def unpack(batches: Batches) -> Iterator[Parcel]:
    for batch in batches:
        for kind, key, payload in zip(*batch.columns, strict=True):
            # Copied, since Arrow and NumPy want the buffers aligned.
            yield Parcel(kind.as_py(), key.as_py(), pa.ipc.open_stream(payload.as_py()).read_all())


def from_rows(frame: DataFrame, make: Callable[[Batches], Iterable[Parcel]]) -> DataFrame:
    """The parcels that a function makes of each partition's rows."""
    # Unique, or Spark would answer from the cache of an equal run still open, though the files may have changed.
    return frame.mapInArrow(partial(_packed, make, uuid.uuid4()), SCHEMA)


def _packed(make: Callable[[Batches], Iterable[Parcel]], _: uuid.UUID, batches: Batches) -> Iterator[pa.RecordBatch]:
    _settle_worker()
    return map(pack, make(batches))


@cache
def _settle_worker() -> None:
    """Once in each worker process, remove two costs that every task would pay again."""
    # Spark collects garbage after each task, which would walk all of pandas and pyarrow every time.
    gc.collect()
    gc.freeze()
    # Once glibc has freed a block this large, it reuses memory up to that size and stops faulting it in anew.
    np.empty(31 << 20, np.uint8)


def transform(parcels: DataFrame, make: Callable[[Parcel], Iterable[Parcel]]) -> DataFrame:
    return from_rows(parcels, lambda batches: itertools.chain.from_iterable(map(make, unpack(batches))))


def by_key(
    parcels: DataFrame, partitions: int, make: Callable[[list[Parcel]], Iterable[Parcel]], few: bool = False
) -> DataFrame:
    """Shuffle, and call the function on all the parcels of each key.

    If a partition has only a `few` keys, its task holds them all, which spares Spark a sort.
    """

    def regroup(batches: Batches) -> Iterator[Parcel]:
        arrived = sorted(unpack(batches), key=attrgetter("key")) if few else unpack(batches)
        for _, group in itertools.groupby(arrived, attrgetter("key")):
            yield from make(list(group))

    shuffled = parcels.repartition(partitions, "key")
    return from_rows(shuffled if few else shuffled.sortWithinPartitions("key"), regroup)


def of_kind(parcels: DataFrame, *kinds: str) -> DataFrame:
    return parcels.where(F.col("kind").isin(*kinds))


def collect(parcels: DataFrame) -> list[Parcel]:
    """Bring parcels to the driver. Only for those that grow with neither the rows nor the segments."""
    return [Parcel(kind, key, pa.ipc.open_stream(payload).read_all()) for kind, key, payload in parcels.collect()]


def gather(frame: DataFrame, reduce: Callable[[Batches], T]) -> list[T]:
    """Reduce each partition to one small object and bring those to the driver."""

    def run(batches: Batches) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch([pa.array([pickle.dumps(reduce(batches))])], ["result"])

    return [pickle.loads(row[0]) for row in frame.mapInArrow(run, "result binary").collect()]


def tasks(spark: SparkSession, count: int) -> DataFrame:
    """One partition per task, holding its number."""
    return spark.range(0, count, 1, count)


def assigned(work: Sequence[T]) -> Callable[[Batches], Iterator[T]]:
    """For a frame from `tasks`: what gives each task its own item of the work."""
    pickled = [pickle.dumps(item) for item in work]  # so that a task unpickles only its own
    return lambda batches: (pickle.loads(pickled[task]) for batch in batches for task in batch[0].to_pylist())


def on_workers(spark: SparkSession, function: Callable[[Any], T], work: Sequence[Any]) -> list[T]:
    """Call the function on each item, each in a task of its own."""
    mine = assigned(work)
    return gather(tasks(spark, len(work)), lambda batches: next(iter([*map(function, mine(batches))])))


def with_text_encoded(batch: pa.RecordBatch) -> pa.Table:
    text = [field.name for field in batch.schema if field.type in (pa.string(), pa.large_string())]
    return columnar.encoded(pa.Table.from_batches([batch]), text)


def whole_groups(batches: Batches, keys: Sequence[str], rows: int) -> Iterator[pa.Table]:
    """Cut rows that are sorted by the keys into tables of about this many, never inside a group. Text is encoded."""
    held: list[pa.Table] = []
    count = 0
    for batch in batches:
        for start in range(0, batch.num_rows, rows):
            table = with_text_encoded(batch.slice(start, rows))
            if (count := count + table.num_rows) > limits.CELLS + 2 * rows:
                raise InputError(
                    f"One segment has more than {limits.CELLS:,} different pairs of label and prediction. "
                    f"Check that neither is an id, merge rare classes, or evaluate fewer models at once."
                )
            if count >= rows and (cut := _last_boundary(held, table, keys)) is not None:
                held.append(table.slice(0, cut))
                yield columnar.emptied(held)
                table, count = table.slice(cut), table.num_rows - cut
            held.append(table)
    if held:
        yield columnar.emptied(held)


def _last_boundary(held: list[pa.Table], table: pa.Table, keys: Sequence[str]) -> int | None:
    cut = int(columnar.run_starts(*(columnar.codes(table[key])[0] for key in keys))[-1])
    if cut or (held and any(held[-1][key][-1].as_py() != table[key][0].as_py() for key in keys)):
        return cut
    return None
