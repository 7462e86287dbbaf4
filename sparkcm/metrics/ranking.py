"""Rows ranked by score within segments, and the sums over them that score metrics need.

A ranking may cover only one range of the score axis. Given each segment's weight above the range and in all, what
it yields for that range adds up, or maximises, to the exact result for the whole axis.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkcm.columnar import SUMS, add_up, stable_order
from sparkcm.metrics.counts import Array, Counts, divide

SIDES = ("positive", "negative")
TOTALS = tuple(f"{side}_{name}" for side in SIDES for name in SUMS)
Totals = Mapping[str, Array]  # by the names in TOTALS


@dataclass(frozen=True)
class Rows:
    """Scored rows, highest score first. One may stand for several tied rows, through `n`."""

    scores: Array  # the distinct scores, falling
    level: Array  # each row's position in `scores`
    positive: Array
    sums: Mapping[str, Array]  # those of SUMS that are not all 1

    @classmethod
    def of(cls, score: Array, positive: Array, sums: Mapping[str, Array]) -> tuple["Rows", Array]:
        """The rows, and the order that they were put in."""
        order, score = _falling(score)
        changes = np.zeros(len(score), bool)
        np.not_equal(score[1:], score[:-1], out=changes[1:])
        level = np.cumsum(changes, dtype=np.uint32)
        changes[:1] = True
        sums = {name: values.take(order) for name, values in sums.items()}
        return cls(score[changes].astype(float) + 0.0, level, positive.take(order), sums), order

    @cached_property
    def key(self) -> Array:
        return self.level << 1 | self.positive


def _falling(score: Array) -> tuple[Array, Array]:
    # Sort on a score's leading bits and its row number as one integer, then mend the few that this leaves out of
    # order. That is several times faster than argsort.
    bits = score.view(f"i{score.itemsize}").astype(np.int64)
    bits ^= (bits >> 63) & np.iinfo(f"i{score.itemsize}").max
    distance = (bits.max(initial=np.iinfo(np.int64).min) - bits).view(np.uint64)
    room = 62 - len(score).bit_length()
    distance >>= np.uint64(max(int(distance.max(initial=0)).bit_length() - room, 0))
    order = stable_order(distance.view(np.int64), 1 << room)[0]
    score = score.take(order)
    if (score[1:] > score[:-1]).any():
        mended = np.argsort(-score, kind="stable")
        return order.take(mended), score.take(mended)
    return order, score


class Ranking:
    """A step is one distinct score of one segment. Steps run by segment, then by falling score."""

    def __init__(self, rows: Rows, segment: Array, size: int, above: Totals | None = None, total: Totals | None = None):
        self.rows, self.size = rows, size
        self._bits = len(rows.scores).bit_length()
        keys: Array = segment.astype(np.uint32 if (size + 1) << self._bits + 1 <= 1 << 32 else np.int64)
        keys <<= self._bits + 1
        keys |= rows.key
        sums = {}
        if rows.sums:
            order = stable_order(segment, size)[0]
            keys, sums = keys.take(order), {name: values.take(order) for name, values in rows.sums.items()}
        else:
            keys.sort()  # the keys hold all there is to know
        positive = np.bitwise_and(keys, 1, dtype=np.uint8, casting="unsafe")
        keys >>= 1
        self._row_keys = keys
        boundary = np.ones(len(keys) + 1, bool)
        np.not_equal(keys[1:], keys[:-1], out=boundary[1:-1])
        self._first_row = np.flatnonzero(boundary)  # of each step, then the end
        first_rows = np.searchsorted(keys, np.arange(size + 1, dtype=keys.dtype) << self._bits)
        self.starts = np.searchsorted(self._first_row, first_rows)
        self._running = self._running_totals(positive, sums)
        inside = {name: self._between(name, self.starts[:-1], self.starts[1:]) for name in TOTALS}
        self.inside, self.above, self.total = inside, above or dict.fromkeys(TOTALS, np.zeros(size)), total or inside

    def _running_totals(self, positive: Array, sums: dict[str, Array]) -> dict[str, Array]:
        """Totals before each step, and after the last. They run on through the segments."""

        def running(values: Array, dtype: type) -> Array:
            totals: Array = np.zeros(len(values) + 1, dtype)
            np.cumsum(values, out=totals[1:])
            return totals if len(self._first_row) == len(totals) else totals.take(self._first_row)

        if "n" in sums:
            totals = {"positive_n": running(sums["n"] * positive, np.int64)}
            totals["negative_n"] = running(sums["n"], np.int64) - totals["positive_n"]
        else:
            totals = {"positive_n": running(positive, np.int32)}
            totals["negative_n"] = np.subtract(self._first_row, totals["positive_n"], dtype=np.int32, casting="unsafe")
        for name in SUMS[1:]:
            for side, mine in zip(SIDES, (positive, 1 - positive) if name in sums else (None, None), strict=True):
                # Extended precision, so that a heavy segment does not swamp the light ones after it.
                totals[f"{side}_{name}"] = (
                    totals[f"{side}_n"] if mine is None else running(sums[name] * mine, np.longdouble)
                )
        return totals

    def _between(self, name: str, start: Array, stop: Array) -> Array:
        return (self._running[name].take(stop) - self._running[name].take(start)).astype(float)

    def _through(self, name: str, step: Array, segment: Array) -> Array:
        return self.above[name][segment] + self._between(name, self.starts[segment], step + 1)

    def score_of_row(self, row: Array) -> Array:
        """The score at a position in the ranking's own order of rows."""
        return self.rows.scores.take(self._row_keys.take(row) & (1 << self._bits) - 1)

    def score(self, step: Array) -> Array:
        return self.score_of_row(self._first_row.take(step))

    def segment(self, steps: Array) -> Array:
        """For steps in order."""
        return np.repeat(np.arange(self.size), np.diff(np.searchsorted(steps, self.starts)))

    def counts(self, step: Array, segment: Array, beta: float = 2.0) -> Counts:
        """The two-by-two tables with the threshold at these steps."""

        def cells(name: str) -> Counts:
            tp, fp = (self._through(f"{side}_{name}", step, segment) for side in SIDES)
            positives, negatives = (self.total[f"{side}_{name}"][segment] for side in SIDES)
            return Counts(tp, fp, self._rest(positives, tp), self._rest(negatives, fp))

        counts = cells("weight")
        return Counts(counts.tp, counts.fp, counts.fn, counts.tn, cells("weight_sq") if self.rows.sums else None, beta)

    def _rest(self, total: Array, part: Array) -> Array:
        # Sums of the same weights in another order differ by rounding dust, which must not pass for a row.
        return np.where(total - part > 1e-13 * total, total - part, 0) if self.rows.sums else total - part

    @cached_property
    def corners(self) -> Array:
        """The steps with a positive, and each segment's first. Between them only false positives are added."""
        running = self._running["positive_n"]
        found = running[1:] != running[:-1]
        found[self.starts[:-1][np.diff(self.starts) > 0]] = True
        return np.flatnonzero(found)

    @cached_property
    def at_corners(self) -> tuple[Array, Counts]:
        segment = self.segment(self.corners)
        return segment, self.counts(self.corners, segment)

    def sums(self) -> dict[str, Array]:
        """Per segment: what the score metrics are made of. `widest_gap` merges by its maximum, the rest by sum."""
        step, (segment, at) = self.corners, self.at_corners
        weight, squares = ({side: self._between(f"{side}_{n}", step, step + 1) for side in SIDES} for n in SUMS[1:])
        per_positive, per_negative = (np.nan_to_num(divide(1, self.total[f"{s}_weight"]))[segment] for s in SIDES)
        # A row's placement is the share of the other class on the right side of it, ties counting half.
        beaten = at.tn + weight["negative"] / 2
        placed, recall = beaten * per_negative, at.tp * per_positive
        tied = recall - weight["positive"] * per_positive / 2
        # The next corner is never past the segment's end, since each segment starts with one.
        following = self._between("negative_weight_sq", step + 1, np.append(step[1:], self.starts[-1])[: len(step)])
        terms = {
            "concordant": weight["positive"] * beaten,
            "precision_sum": weight["positive"] * np.nan_to_num(divide(at.tp, at.alerts)),
            "positive_placement": squares["positive"] * placed,
            "positive_placement_sq": squares["positive"] * placed**2,
            "negative_placement": squares["negative"] * tied + following * recall,
            "negative_placement_sq": squares["negative"] * tied**2 + following * recall**2,
        }
        # The gap between the two distributions peaks just before or just after a positive.
        after = recall - at.fp * per_negative
        before = after - weight["positive"] * per_positive + weight["negative"] * per_negative
        widest = np.zeros(self.size)
        np.maximum.at(widest, segment, np.maximum(np.abs(after), np.abs(before)))
        return {name: add_up(segment, term, self.size) for name, term in terms.items()} | {"widest_gap": widest}

    def curve_steps(self, points: int) -> Array:
        """At most this many steps per segment over the whole axis, the same however the axis is cut.

        Even strides through the positives keep recall's resolution. Strides through the negatives are even, for
        the ROC curve, and geometric, for the few false positives that decide precision when positives are rare.
        """
        positives, negatives = (self.total[f"{side}_n"][:, None] for side in SIDES)
        even = [np.arange(1, count + 1) / count for count in (points * 9 // 20, points // 4)]
        geometric = negatives ** np.linspace(0, 1, points * 3 // 10 - 1, endpoint=False)
        ranks = {
            "positive_n": np.hstack([positives * even[0], np.minimum(positives, 1)]),
            "negative_n": np.hstack([negatives * even[1], geometric]),
        }
        steps = []
        for name, rank in ranks.items():
            rank = np.ceil(rank) - self.above[name][:, None]
            segment, column = np.nonzero((rank > 0) & (rank <= self.inside[name][:, None]))
            running = self._running[name]
            reached = running[self.starts[segment]] + rank[segment, column].astype(running.dtype)
            steps.append(np.searchsorted(running, reached) - 1)
        return np.unique(np.concatenate(steps))


def probability_sums(score: Array, positive: Array, weight: Array | None) -> dict[str, Array]:
    """Each row's share of the sums that only probabilities have. As in scikit-learn, certainty is clipped."""
    score, tiny = score.clip(0, 1), np.finfo(float).eps
    truth = np.where(positive, score, 1 - score)
    loss = -np.log(truth.clip(tiny, 1 - tiny))
    sums = {
        "positive_log_loss": loss * positive,
        "negative_log_loss": loss * ~positive,
        "score_sum": score,
        "brier_sum": (1 - truth) ** 2,
    }
    return sums if weight is None else {name: values * weight for name, values in sums.items()}
