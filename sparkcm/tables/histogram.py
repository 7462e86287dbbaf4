"""The score histogram of one range, for each grouping in turn."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkcm import columnar
from sparkcm.metrics.bins import histogram_edges
from sparkcm.metrics.counts import Array
from sparkcm.metrics.ranking import Ranking, Rows, probability_sums


class Binned:
    """A range's rows with their histogram bins, worked out once for all groupings."""

    def __init__(self, rows: Rows, precision: str) -> None:
        self.rows, edges = rows, histogram_edges(precision)
        low, high = np.searchsorted(edges, rows.scores[[-1, 0]], side="right")
        # How many distinct scores lie in each bin, from the highest bin down.
        sizes = np.diff(
            np.searchsorted(-rows.scores, -edges[low:high][::-1], side="right"), prepend=0, append=len(rows.scores)
        )
        self.numbers = np.arange(high, low - 1, -1)[sizes > 0]
        self.place = np.repeat(np.arange(len(self.numbers)), sizes[sizes > 0]).take(rows.level)
        self.positives = np.flatnonzero(rows.positive)
        # Histograms already made: the grouping's names; for each cell, a row of its segment and its bin; their sums.
        self._made: list[tuple[set[str], Array, Array, dict[str, Array]]] = []

    @cached_property
    def terms(self) -> dict[str, Array]:
        """What each row adds to the histogram; for `positive_` sums, each positive row."""
        rows = self.rows
        terms = probability_sums(
            rows.scores.take(rows.level), rows.positive, rows.sums.get("weight", rows.sums.get("n"))
        )
        for name, values in rows.sums.items():
            terms |= {f"positive_{name}": values, f"negative_{name}": values * ~rows.positive}
        return {
            name: values[self.positives] if name.startswith("positive") else values for name, values in terms.items()
        }

    def histogram(self, segment: Array, first: Array, ranking: Ranking, grouping: set[str]) -> pa.Table:
        """`first` has one row of each segment. Ask for crosses first: their parts are then added up from them."""
        width = len(self.numbers)
        finer = next((made for made in self._made if grouping < made[0]), None)
        cell = segment[finer[1]] * width + finer[2] if finer else segment * width + self.place
        size, names = ranking.size * width, None
        if size > 2 * len(cell):
            ids, some = columnar.densify(cell, size)
            cell, size, names = ids, len(some), cell[some]
        sums = (
            {name: np.bincount(cell, each, size) for name, each in finer[3].items()}
            if finer
            else self._sums(cell, size)
        )
        occupied = np.flatnonzero(sums["rows"])
        sums = {name: values[occupied].astype(float, copy=False) for name, values in sums.items()}
        own, place = np.divmod(occupied if names is None else names[occupied], width)
        if len(grouping) > 0 and 8 * len(own) < len(segment):
            self._made.append((grouping, first[own], place, sums))
        # The ranking holds the rows in this same order, so a cell's first and last rows have its extremes.
        rows = sums["rows"].astype(int)
        ends = np.cumsum(rows)
        extremes = {"score_max": ranking.score_of_row(ends - rows), "score_min": ranking.score_of_row(ends - 1)}
        totals = {name: sums[name] for name in sorted(sums) if name != "rows"}
        return pa.table({"segment": own, "bin": self.numbers[place]} | extremes | totals)

    def _sums(self, cell: Array, size: int) -> dict[str, Array]:
        rows, of_positives = np.bincount(cell, minlength=size), cell[self.positives]
        positives = np.bincount(of_positives, minlength=size)
        return {"rows": rows, "positive_n": positives, "negative_n": rows - positives} | {
            name: np.bincount(of_positives if name.startswith("positive") else cell, values, size)
            for name, values in self.terms.items()
        }
