"""Adding up inside a task, so that its memory follows the distinct keys and not the rows that it reads."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import pyarrow as pa

from sparkcm import columnar

SPARE_ROWS, MOST_TABLES = 250_000, 256  # that a pile may gain before it is worth merging


class Subtotals:
    """Numbered piles of tables. `merge` is given a pile's number and rows, and adds up those with equal keys."""

    def __init__(self, merge: Callable[[int, pa.Table], pa.Table], most_rows: float = math.inf) -> None:
        self._merge_rows, self._most_rows = merge, most_rows
        self._piles: dict[int, list[pa.Table]] = defaultdict(list)
        self._rows = Counter[int]()

    def add(self, number: int, table: pa.Table) -> list[tuple[int, pa.Table]]:
        """Returns the piles that there is no more room for. The caller passes them on, to be added up later."""
        pile = self._piles[number]
        pile.append(table)
        self._rows[number] += table.num_rows
        if self._rows[number] > 2 * pile[0].num_rows + SPARE_ROWS or len(pile) >= MOST_TABLES:
            self._merge(number)
        if self._rows.total() <= self._most_rows:
            return []
        for each in self._piles:
            self._merge(each)
        spilt = []
        while self._rows.total() > 0.8 * self._most_rows:  # with less room, each table would set off a merge of all
            spilt.append(self._take(self._rows.most_common(1)[0][0]))
        return spilt

    def drain(self) -> Iterator[tuple[int, pa.Table]]:
        """All the piles that are left, each as one table."""
        return map(self._take, sorted(self._piles))

    def _merge(self, number: int) -> None:
        if len(pile := self._piles[number]) > 1:
            pile.append(self._merge_rows(number, columnar.emptied(pile)))
            self._rows[number] = pile[0].num_rows

    def _take(self, number: int) -> tuple[int, pa.Table]:
        self._merge(number)
        del self._rows[number]
        return number, self._piles.pop(number)[0]
