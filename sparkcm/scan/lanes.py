"""Dividing scored rows into ranges that one task can sort.

Groupings with few segments share a lane, which is cut along the score axis, so one sort serves them all. A grouping
with very many segments has its own, hashed into buckets of whole segments; a bucket that is still too large is cut
by score in the same way.
"""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkcm import columnar
from sparkcm.runtime.parcels import Parcel
from sparkcm.scan.buckets import bucket
from sparkcm.scan.merge import Facts
from sparkcm.scan.plan import Plan
from sparkcm.scan.score_rows import CLASS, Scored
from sparkcm.spec.job import Grouping, segment_by

RANGE_ROWS = 1_600_000  # sorted in one go, mostly within the processor's cache
# Every task tells every range the weight of each segment above it, so a bucket holds about this many at most.
BUCKET_SEGMENTS = 8_000
SAMPLES_PER_RANGE, MOST_SAMPLES = 200, 2_000_000


@dataclass(frozen=True)
class Lane:
    model: int  # position in Plan.scores
    groupings: tuple[Grouping, ...]
    common: tuple[str, ...]  # period, model and class, where the rows have them
    hashed: tuple[str, ...]
    buckets: int
    edges: tuple[tuple[float, ...], ...] = ()  # of each bucket; none if no bucket is cut
    ties: dict[int, float] = field(default_factory=dict)  # ranges that hold one heavily tied score

    @cached_property
    def firsts(self) -> np.ndarray:
        """Each bucket's first range, then the number of ranges. Within a bucket they rise with the score."""
        return np.cumsum([0, *(len(edges) + 1 for edges in self.edges or [()] * self.buckets)])

    @property
    def ranges(self) -> int:
        return int(self.firsts[-1])

    def bucket_of(self, rows: pa.Table) -> np.ndarray:
        return spread(rows, self.hashed, self.buckets)

    def range_of(self, rows: pa.Table) -> np.ndarray:
        if self.ranges == self.buckets:
            return self.bucket_of(rows)
        every, starts = self._axis
        place = bucket(columnar.numbers(rows["score"]), every)
        return place if self.buckets == 1 else bucket(self.bucket_of(rows) * (len(every) + 1.0) + place, starts)

    @cached_property
    def _axis(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """All buckets' edges on one axis, and where each range starts when the buckets are laid end to end."""
        every = np.unique(np.concatenate(self.edges))
        starts = [i * (len(every) + 1) + np.append(0, np.searchsorted(every, e) + 1) for i, e in enumerate(self.edges)]
        return tuple(every.tolist()), tuple(np.concatenate(starts)[1:].astype(float).tolist())


def spread(rows: pa.Table, keys: Sequence[str], buckets: int) -> np.ndarray:
    """A bucket for each row, from the text of its keys alone, so that all tasks agree."""
    if buckets == 1:
        return np.zeros(rows.num_rows, np.uint8)
    mixed = np.zeros(rows.num_rows, np.uint32)
    for key in keys:
        mixed += columnar.lookup(rows[key], lambda text: zlib.crc32(repr(text).encode()), np.uint32)
        mixed *= np.uint32(2654435761)
    return (mixed >> 8) % np.uint32(buckets)


def plan_lanes(plan: Plan, groupings: Sequence[Grouping], facts: Facts, rows: int) -> list[Lane]:
    """The lanes, not yet cut by score."""
    largest = Counter[str]()
    for row in facts.segments:
        largest[row["segment_by"]] = max(largest[row["segment_by"]], row["n"])
    series = len({(row["period"], row["model"]) for row in facts.labels})
    lanes = []
    for i, scores in enumerate(plan.scores):
        common, classes = (*plan.common, *[CLASS] * bool(scores.classes)), len(scores.classes) or 1
        members: dict[Grouping, list[Grouping]] = {}
        for grouping in sorted(groupings, key=len):
            many = largest[segment_by(grouping)] > BUCKET_SEGMENTS and rows * classes > RANGE_ROWS
            # A cross of a column with very many values rides in that column's lane.
            lead = next((lead for lead in members if lead and set(lead) < set(grouping)), grouping) if many else ()
            members.setdefault(lead, []).append(grouping)
        for lead, served in members.items():
            ranges = math.ceil(rows * classes / RANGE_ROWS)
            segments = series * classes * sum(largest[segment_by(grouping)] for grouping in served)
            buckets = ranges if lead else min(ranges, series * classes, math.ceil(segments / BUCKET_SEGMENTS))
            lanes.append(
                Lane(i, tuple(served), common, (*common, *plan.groupings[lead]) if buckets > 1 else (), buckets)
            )
    return lanes


def sample_fraction(rows: int, classes: int) -> float | None:
    """None if everything fits in one range."""
    if rows * classes <= RANGE_ROWS:
        return None
    return min(SAMPLES_PER_RANGE / RANGE_ROWS, MOST_SAMPLES / (rows * classes), 1.0)


def sample(lanes: Sequence[Lane], scored: Iterable[Scored]) -> Iterator[Parcel]:
    found: list[list[pa.Table]] = [[] for _ in lanes]
    for model, rows in scored:
        for lane, tables in zip(lanes, found, strict=True):
            if lane.model == model:
                score = columnar.numbers(rows["score"]).astype(float)
                tables.append(pa.table({"bucket": lane.bucket_of(rows).astype(int), "score": score}))
    return (Parcel("sample", str(i), columnar.concat(tables)) for i, tables in enumerate(found) if tables)


def cut(lane: Lane, sampled: Sequence[pa.Table], fraction: float) -> Lane:
    """The lane with its large buckets cut into ranges of similar size. A tie is never split."""
    if not sampled:
        return lane
    per_range = max(1, int(RANGE_ROWS * fraction))
    edges: list[tuple[float, ...]] = [()] * lane.buckets
    heavy: dict[int, np.ndarray] = {}
    for number, rows in columnar.split_by(columnar.concat(sampled), "bucket"):
        if rows.num_rows > 1.25 * per_range:
            scores, counts = np.unique(columnar.numbers(rows["score"]), return_counts=True)
            tied = counts > max(per_range // 4, 1)
            rest, heavy[number] = np.repeat(scores[~tied], counts[~tied]), scores[tied]
            pieces = math.ceil(len(rest) / per_range)
            cuts = rest[np.arange(1, pieces) * len(rest) // max(pieces, 1)]
            edges[number] = tuple(np.unique([*cuts, *scores[tied], *np.nextafter(scores[tied], np.inf)]).tolist())
    lane = replace(lane, edges=tuple(edges))
    ties = {int(lane.firsts[b]) + edges[b].index(score) + 1: score for b in heavy for score in heavy[b].tolist()}
    return replace(lane, ties=ties)
