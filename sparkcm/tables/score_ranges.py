"""What one range of the score axis adds to each curve."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkcm import columnar
from sparkcm.columnar import SUMS
from sparkcm.metrics.counts import Array
from sparkcm.metrics.ranking import SIDES, Ranking, Rows
from sparkcm.runtime.parcels import Parcel
from sparkcm.scan.lanes import Lane, spread
from sparkcm.scan.plan import MODEL, SEGMENT_KEYS, Plan
from sparkcm.scan.score_rows import CLASS
from sparkcm.scan.score_shuffle import CONTEXT, ROWS, SERIES_KEYS, lane_keys, received, series
from sparkcm.spec.job import Job, segment_by
from sparkcm.tables import objectives
from sparkcm.tables.counts import outcomes
from sparkcm.tables.histogram import Binned
from sparkcm.tables.run import Run

CURVE_POINTS, LEAST_CURVE_POINTS, MOST_CURVE_ROWS = 200, 20, 2_000_000


@dataclass(frozen=True)
class Partial:
    """Results for some curves. `segment` in the other tables is a row of `curves`, which has SERIES_KEYS and sums."""

    curves: pa.Table
    points: pa.Table
    candidates: pa.Table
    bins: pa.Table


def curve_points(curves: int) -> int:
    """Points per curve, for a grouping with this many curves in a period."""
    return int(np.clip(MOST_CURVE_ROWS // max(curves, 1), LEAST_CURVE_POINTS, CURVE_POINTS))


def partial_of(keys: pa.Table, ranking: Ranking, bins: pa.Table, points: int, job: Job) -> Partial:
    steps = ranking.curve_steps(points)
    if job.unscored == "negative":
        steps = steps[ranking.score(steps) > -np.inf]
    segment = ranking.segment(steps)
    curve = pa.table({"segment": segment, "threshold": ranking.score(steps)} | outcomes(ranking.counts(steps, segment)))
    candidates = columnar.concat(objectives.candidates(ranking, job))
    return Partial(columnar.with_columns(keys, **ranking.sums(), **ranking.inside), curve, candidates, bins)


def stacked(partials: Sequence[Partial]) -> Partial:
    offsets = np.cumsum([0, *(each.curves.num_rows for each in partials)])

    def stack(name: str) -> pa.Table:
        tables = [getattr(each, name) for each in partials]
        table = columnar.concat(tables)
        shift = np.repeat(offsets[:-1], [each.num_rows for each in tables])
        return columnar.with_columns(table, segment=columnar.numbers(table["segment"]) + shift)

    return Partial(
        columnar.concat(each.curves for each in partials), stack("points"), stack("candidates"), stack("bins")
    )


def sent(partial: Partial, shards: int, origin: str) -> Iterator[Parcel]:
    """The partial split by segment, for the tasks that finish the curves. `origin` tells it from all others."""
    shard = spread(partial.curves, SEGMENT_KEYS, shards)
    order, ordered = columnar.stable_order(shard, shards)
    position = np.empty(len(shard), int)
    position[order] = np.arange(len(shard)) - np.searchsorted(ordered, ordered)
    for name, table in vars(partial).items():
        segment = np.arange(len(shard)) if name == "curves" else columnar.numbers(table["segment"])
        table = table if name == "curves" else columnar.with_columns(table, segment=position[segment])
        for number in np.unique(shard) if not table.num_rows else ():
            yield Parcel(f"{name} {origin}", str(number), table)
        for number, part in columnar.split(table, shard[segment], shards):
            yield Parcel(f"{name} {origin}", str(number), part)


def arrived(parcels: Sequence[Parcel]) -> Partial:
    """All that `sent` sent to one shard."""
    by_origin: dict[str, dict[str, pa.Table]] = {}
    empty = {}
    for parcel in sorted(parcels, key=lambda parcel: parcel.kind):  # a fixed order of sums, so the same last digits
        name, origin = parcel.kind.split()
        by_origin.setdefault(origin, {})[name], empty[name] = parcel.table, parcel.table.slice(0, 0)
    return stacked([Partial(**empty | tables) for tables in by_origin.values()])


@dataclass(frozen=True)
class RangeWork:
    plan: Plan
    run: Run
    lanes: Sequence[Lane]
    points: Mapping[str, int]  # by segment_by
    shards: int

    def __call__(self, parcels: list[Parcel]) -> Iterator[Parcel]:
        lane_number, number = map(int, parcels[0].key.split(":"))
        lane = self.lanes[lane_number]
        rows, context = ([parcel.table for parcel in parcels if parcel.kind == kind] for kind in (ROWS, CONTEXT))
        contexts = dict(columnar.split_by(_added(columnar.concat(context)), "segment_by")) if context else {}
        if number in lane.ties:
            partials = [self._of_tie(lane, lane.ties[number], table) for table in contexts.values()]
        else:
            partials = list(self._of_rows(lane, received(rows, lane_keys(self.plan, lane)), contexts)) if rows else []
        if partials := [each for each in partials if each.curves.num_rows]:
            yield from sent(stacked(partials), self.shards, parcels[0].key)

    def _sums(self, sums: dict[str, Array]) -> dict[str, Array]:
        return (
            sums | {"weight_sq": sums["weight"]}
            if self.run.job.weight_kind == "frequency" and self.plan.weight
            else sums
        )

    def _of_rows(self, lane: Lane, table: pa.Table, contexts: dict[str, pa.Table]) -> Iterator[Partial]:
        sums = {}
        if self.plan.weight:
            weight = columnar.numbers(table["weight"]).astype(float)
            sums = self._sums({"weight": weight, "weight_sq": weight**2})
        rows, order = Rows.of(columnar.numbers(table["score"]), columnar.numbers(table["positive"]).view(bool), sums)
        binned = Binned(rows, self.plan.scores[lane.model].value.precision)
        unsorted = {key: columnar.codes(table[key]) for key in lane_keys(self.plan, lane)}
        parts = {key: (code.take(order), size) for key, (code, size) in unsorted.items()}
        for grouping in sorted(lane.groupings, key=len, reverse=True):
            names = [*lane.common, *self.plan.groupings[grouping]]
            segment, first = columnar.densify(*columnar.combine([parts[key] for key in names], table.num_rows))
            keys = series(self.plan, table.select([*names, "score"]).take(order[first]), grouping)
            above = total = None
            if (context := contexts.get(segment_by(grouping))) is not None:
                ids = columnar.group_ids(columnar.concat([context.select(SERIES_KEYS), keys]), SERIES_KEYS)[0]
                context = context.take(np.argsort(ids[: context.num_rows])[ids[context.num_rows :]])
                above, total = (self._totals(context, part) for part in ("above", "total"))
            ranking = Ranking(rows, segment, keys.num_rows, above, total)
            yield self._partial(lane, keys, ranking, binned.histogram(segment, first, ranking, set(grouping)))

    def _of_tie(self, lane: Lane, score: float, context: pa.Table) -> Partial:
        """The range's rows were never sent: a curve's positives stand as one row, and its negatives as another."""
        context = context.filter(sum(columnar.numbers(context[f"inside_{side}_n"]) for side in SIDES) > 0)
        inside, count = self._totals(context, "inside"), context.num_rows
        names = SUMS if self.plan.weight else SUMS[:1]
        sums = {name: np.concatenate([inside[f"{side}_{name}"] for side in SIDES]) for name in names}
        rows = Rows(np.array([score + 0.0]), np.zeros(2 * count, np.uint32), np.arange(2 * count) < count, sums)
        segment = np.tile(np.arange(count), 2)
        ranking = Ranking(rows, segment, count, self._totals(context, "above"), self._totals(context, "total"))
        binned = Binned(rows, self.plan.scores[lane.model].value.precision)
        bins = binned.histogram(segment, np.arange(count), ranking, set())
        return self._partial(lane, context.select(SERIES_KEYS), ranking, bins)

    def _totals(self, context: pa.Table, part: str) -> dict[str, Array]:
        totals: dict[str, Array] = {}
        for side in SIDES:
            sums = {
                name: columnar.numbers(context[f"{part}_{side}_{name if self.plan.weight else 'n'}"]) for name in SUMS
            }
            totals |= {f"{side}_{name}": values for name, values in self._sums(sums).items()}
        return totals

    def _partial(self, lane: Lane, keys: pa.Table, ranking: Ranking, bins: pa.Table) -> Partial:
        scores = self.plan.scores[lane.model]
        names = {} if MODEL in self.plan.keys else {MODEL: scores.model}
        names |= {} if scores.classes else {CLASS: self.run.task.positive or ""}
        points = self.points[keys["segment_by"][0].as_py()] if keys.num_rows else CURVE_POINTS
        return partial_of(columnar.with_columns(keys, **names), ranking, bins, points, self.run.job)


def _added(context: pa.Table) -> pa.Table:
    """The sum of every task's context."""
    ids, first = columnar.group_ids(context, SERIES_KEYS)
    sums = (name for name in context.column_names if name not in SERIES_KEYS)
    totals = {name: columnar.add_up(ids, columnar.numbers(context[name]), len(first)) for name in sums}
    return columnar.with_columns(context.select(SERIES_KEYS).take(first), **totals)
