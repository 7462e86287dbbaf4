"""Sending each scored row to its range, and each range the counts of the rows that it will not see."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparkcm import columnar
from sparkcm.columnar import SUMS
from sparkcm.runtime.parcels import Parcel
from sparkcm.scan import arrow_scan, tally
from sparkcm.scan.lanes import Lane
from sparkcm.scan.packing import ColumnSet, pack
from sparkcm.scan.plan import SEGMENT_KEYS, Plan
from sparkcm.scan.score_rows import CLASS, Scored
from sparkcm.scan.subtotals import Subtotals
from sparkcm.spec.job import Grouping

ROWS, CONTEXT = "rows", "context"
SERIES_KEYS = (*SEGMENT_KEYS, "model", CLASS)  # one curve
# Rows wait until they make parcels of this size. Waiting longer only takes them out of the processor's cache.
PARCEL_ROWS, MOST_HELD_ROWS = 20_000, 8_000_000


def range_key(lane: int, number: int) -> str:
    return f"{lane}:{number}"


def shuffle(plan: Plan, lanes: Sequence[Lane], scored: Iterable[Scored]) -> Iterator[Parcel]:
    senders = [_Sender(plan, lane, i) for i, lane in enumerate(lanes)]
    enough = min(PARCEL_ROWS * sum(lane.ranges for lane in lanes), MOST_HELD_ROWS)
    for model, rows in scored:
        for sender in senders:
            if sender.lane.model == model and rows.num_rows:
                sender.add(rows)
        if sum(table.num_rows for sender in senders for table in sender.held) >= enough:
            for sender in senders:
                yield from sender.send_rows()
    for sender in senders:
        yield from sender.send_rows()
        yield from sender.send_context()


def lane_keys(plan: Plan, lane: Lane) -> list[str]:
    return list(
        dict.fromkeys([*lane.common, *(key for grouping in lane.groupings for key in plan.groupings[grouping])])
    )


def series(plan: Plan, rows: pa.Table, grouping: Grouping) -> pa.Table:
    """The rows' SERIES_KEYS. A key that the rows do not vary in is empty."""
    named = tally.with_segments(plan, rows, grouping)
    return columnar.with_columns(named, **{} if CLASS in rows.column_names else {CLASS: ""}).select(SERIES_KEYS)


class _Sender:
    def __init__(self, plan: Plan, lane: Lane, number: int) -> None:
        self.plan, self.lane, self.number, self.keys = plan, lane, number, lane_keys(plan, lane)
        self.held: list[pa.Table] = []
        self.sets: list[ColumnSet[Grouping]] = []
        self.counted = Subtotals(lambda number, cells: columnar.group_sum(cells, self.sets[number].keys))
        self.is_cut = np.repeat(np.diff(lane.firsts) > 1, np.diff(lane.firsts))

    def add(self, rows: pa.Table) -> None:
        where = self.lane.range_of(rows)
        rows = rows.select([*self.keys, "score", "positive", *["weight"] * bool(self.plan.weight)])
        rows = columnar.with_columns(rows, range=columnar.coded(where, pa.array(np.arange(self.lane.ranges))))
        self.held.append(rows)
        if self.is_cut.any():
            self._count(rows if self.is_cut.all() else rows.filter(self.is_cut[where]))

    def _count(self, rows: pa.Table) -> None:
        positive = columnar.coded(columnar.numbers(rows["positive"]), pa.array([0, 1]))
        rows = arrow_scan.weighed(self.plan, columnar.with_columns(rows, positive=positive))
        parts = {key: columnar.codes(rows[key]) for key in ("range", "positive", *self.keys)}
        if not self.sets:
            demands = [
                (g, ("range", "positive", *self.lane.common, *self.plan.groupings[g])) for g in self.lane.groupings
            ]
            self.sets = pack(demands, {key: size for key, (_, size) in parts.items()}, arrow_scan.CELL_BUDGET)
        for number, column_set in enumerate(self.sets):
            self.counted.add(number, columnar.group_sum(rows, column_set.keys, parts))

    def send_rows(self) -> Iterator[Parcel]:
        if not self.held:
            return
        rows = columnar.emptied(self.held)
        where, size = columnar.codes(rows["range"])
        rows = columnar.with_columns(rows.drop(["range"]), **{key: _narrow(rows[key]) for key in self.keys})
        for number, part in columnar.split(rows, where, size):
            if number not in self.lane.ties:  # there, the counts say it all
                yield Parcel(ROWS, range_key(self.number, number), part)

    def send_context(self) -> Iterator[Parcel]:
        """For each range and curve: this task's rows above the range, inside it and in all."""
        tables = []
        for number, finest in self.counted.drain():
            for grouping in self.sets[number].serves:
                cells = columnar.group_sum(
                    finest, ["range", "positive", *self.lane.common, *self.plan.groupings[grouping]]
                )
                numbers = {name: columnar.lookup(cells[name], lambda v: v or 0, int) for name in ("range", "positive")}
                sums = {name: cells[name] for name in SUMS if name in cells.column_names}
                tables.append(columnar.with_columns(series(self.plan, cells, grouping), **numbers, **sums))
        if not tables:
            return
        cells, firsts = columnar.concat(tables), self.lane.firsts
        buckets = np.searchsorted(firsts, columnar.numbers(cells["range"]), side="right") - 1
        for number, part in columnar.split(cells, buckets, self.lane.buckets):
            yield from self._context(part, int(firsts[number]), int(firsts[number + 1]))

    def _context(self, cells: pa.Table, start: int, stop: int) -> Iterator[Parcel]:
        ids, first = columnar.group_ids(cells, SERIES_KEYS)
        keys, count = cells.select(SERIES_KEYS).take(first), len(first)
        place = ((columnar.numbers(cells["range"]) - start) * 2 + columnar.numbers(cells["positive"])) * count + ids
        inside = {
            name: columnar.add_up(place, columnar.numbers(cells[name]), (stop - start) * 2 * count).reshape(
                -1, 2, count
            )
            for name in SUMS
            if name in cells.column_names
        }
        total = {name: grid.sum(axis=0) for name, grid in inside.items()}
        above = {name: np.zeros((2, count)) for name in inside}
        for number in range(stop - 1, start - 1, -1):
            here = {name: grid[number - start] for name, grid in inside.items()}
            parts = {"above": above, "total": total} | ({"inside": here} if number in self.lane.ties else {})
            columns = {
                f"{part}_{side}_{name}": values[i]
                for part, sums in parts.items()
                for name, values in sums.items()
                for i, side in enumerate(("negative", "positive"))
            }
            yield Parcel(CONTEXT, range_key(self.number, number), columnar.with_columns(keys, **columns))
            above = {name: above[name] + here[name] for name in above}


def _narrow(column: columnar.Column) -> pa.DictionaryArray:
    """Codes in as few bytes as they need. NULL becomes an entry of the dictionary, so there is no bitmap to shuffle."""
    array = columnar.encode(column)
    dictionary = pa.concat_arrays([array.dictionary, pa.nulls(1, array.dictionary.type)])
    return pa.DictionaryArray.from_arrays(columnar.codes(array)[0], dictionary, safe=False)


def received(parts: Sequence[pa.Table], keys: Sequence[str]) -> pa.Table:
    """A range's ROWS parcels as one table, with ordinary dictionary columns."""
    columns = {}
    for key in keys:
        arrays = [columnar.whole(part[key]) for part in parts]
        merged = pa.concat_arrays([array.dictionary for array in arrays]).dictionary_encode()
        renumber, size = columnar.codes(merged)
        offsets = np.cumsum([0, *(len(array.dictionary) for array in arrays)])
        code = np.concatenate(
            [renumber[at:].take(a.indices.to_numpy()) for at, a in zip(offsets, arrays, strict=False)]
        )
        columns[key] = columnar.coded(
            code, merged.dictionary, code < len(merged.dictionary) if size > len(merged.dictionary) else None
        )
    rest = columnar.concat(part.drop(list(keys)) for part in parts)
    return columnar.with_columns(rest, **columns)
