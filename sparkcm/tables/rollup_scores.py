"""The score tables of longer periods, from the stored histograms.

Each task adds up the bins that it reads before they are shuffled: the days of a month mostly hold the same ones.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcm import columnar
from sparkcm.columnar import SUMS
from sparkcm.errors import SparkcmError
from sparkcm.metrics.ranking import SIDES, Ranking, Rows
from sparkcm.runtime import parcels
from sparkcm.runtime.parcels import Parcel
from sparkcm.scan.lanes import spread
from sparkcm.scan.plan import SEGMENT_KEYS
from sparkcm.scan.score_shuffle import SERIES_KEYS
from sparkcm.scan.subtotals import Subtotals
from sparkcm.sources import tasks
from sparkcm.sources.source import Source
from sparkcm.spec.job import segment_by
from sparkcm.tables.histogram import EXTREMES, HISTOGRAM, PROBABILITY_SUMS, with_weights
from sparkcm.tables.partials import CURVE_POINTS, partial_of
from sparkcm.tables.rollup_plan import Members
from sparkcm.tables.run import Run, stray_rows
from sparkcm.tables.scores import score_tables

BIN_KEYS = (*SERIES_KEYS, "bin")
TASK_ROWS, SHARD_ROWS = 64_000_000, 2_000_000  # of the stored table
HELD_BINS, BINS_AT_ONCE = 5_000_000, 300_000  # bound a worker's memory


def roll_up_scores(histogram: Source, members: Members, run: Run) -> DataFrame:
    """Parcels of the rollup's score tables."""
    targets = defaultdict(list)  # by stored period and run
    for period, parts in members.items():
        for part in parts:
            targets[part["period"], part["run_id"]].append(period)
    stored = histogram.file_rows or histogram.frame(()).count()
    shards = math.ceil(max(stored, 1) * max(map(len, targets.values())) / SHARD_ROWS)
    weights = [f"{side}_{name}" for side in SIDES for name in SUMS[1:] if run.job.weight]
    columns = ["run_id", *BIN_KEYS, *EXTREMES, *(f"n_{side}" for side in SIDES), *weights, *PROBABILITY_SUMS]
    added = tasks.fold(histogram, columns, TASK_ROWS, lambda tables: _added(_moved(tables, targets, run), shards))
    return parcels.by_key(added, shards if shards == 1 else 2 * shards, partial(_finish, run), few=True)


def _moved(tables: Iterable[pa.Table], targets: dict[tuple[str, str], list[str]], run: Run) -> Iterator[pa.Table]:
    """Each row once for every period of the rollup that it belongs to."""
    wanted = set(map(segment_by, run.job.curve_groupings))
    for table in tables:
        table = table.rename_columns([f"{name[2:]}_n" if name[:2] == "n_" else name for name in table.column_names])
        table = columnar.only(table, columnar.lookup(table["segment_by"], wanted.__contains__, bool))
        ids, first = columnar.group_ids(table, ["period", "run_id"])
        for _, rows in columnar.split(table, ids, len(first)):
            if (origin := (rows["period"][0].as_py(), rows["run_id"][0].as_py())) not in targets:
                raise SparkcmError(stray_rows(HISTOGRAM) + f"{origin[0]}.")
            for period in targets[origin]:
                yield columnar.with_columns(rows.drop(["run_id"]), period=period)


def _merged(bins: pa.Table) -> pa.Table:
    return columnar.group_totals(bins, BIN_KEYS, EXTREMES)


def _added(tables: Iterable[pa.Table], shards: int) -> Iterator[Parcel]:
    def piles() -> Iterator[tuple[int, pa.Table]]:
        held = Subtotals(lambda _, bins: _merged(bins), HELD_BINS)
        for table in columnar.batched(tables, BINS_AT_ONCE):
            table = columnar.with_columns(table, **{f"{s}_n": table[f"{s}_n"].cast(pa.float64()) for s in SIDES})
            for shard, rows in columnar.split(table, spread(table, SEGMENT_KEYS, shards), shards):
                yield from held.add(shard, rows)
        yield from held.drain()

    return (Parcel("bins", str(shard), bins) for shard, bins in piles())


def _finish(run: Run, received: list[Parcel]) -> Iterator[Parcel]:
    bins = _merged(columnar.concat(parcel.table for parcel in received))
    ids = columnar.group_ids(bins, SEGMENT_KEYS)[0]
    turn = np.cumsum(np.bincount(ids)) // BINS_AT_ONCE
    for _, some in columnar.split(bins, turn[ids], int(turn[-1]) + 1):
        yield from _from_bins(run, some)


def _from_bins(run: Run, bins: pa.Table) -> Iterator[Parcel]:
    """A bin stands as a tie at its lowest score, where its counts are exact."""
    ids, first = columnar.group_ids(bins, SERIES_KEYS)
    order = np.lexsort((columnar.numbers(bins["bin"]), ids))
    histogram = {name: columnar.numbers(bins[name])[order] for name in bins.column_names if name not in SERIES_KEYS}
    histogram["segment"] = ids = ids[order]
    weighed = with_weights(histogram)
    names = SUMS if run.job.weight else SUMS[:1]
    sums = {name: np.concatenate([weighed[f"{side}_{name}"] for side in SIDES]) for name in names}
    rows, order = Rows.of(np.tile(histogram["score_min"], 2), np.arange(2 * len(ids)) < len(ids), sums)
    ranking = Ranking(rows, np.tile(ids, 2)[order], len(first))
    # A pair inside one bin may be right or wrong, unless the bin holds a single score.
    pairs = weighed["positive_weight"] * weighed["negative_weight"] * (weighed["score_min"] < weighed["score_max"])
    keys = bins.select(SERIES_KEYS).take(first)
    keys = columnar.with_columns(keys, unresolved_pairs=columnar.add_up(ids, pairs, len(first)))
    whole = partial_of(keys, ranking, histogram, np.arange(len(ids)), CURVE_POINTS, run.job)
    return score_tables(whole, run, exact=False)
