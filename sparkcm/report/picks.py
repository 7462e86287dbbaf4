"""The first rows of a table in some order, and how many there were. Only those rows reach the driver."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sparkcm.columnar import plain
from sparkcm.tables.access import Named, Tables

Row = dict[str, Any]


@dataclass(frozen=True)
class Pick:
    table: str
    where: pc.Expression
    order: Sequence[str]  # a leading minus means descending; NULL comes last either way
    most: int
    columns: Sequence[str] = ()  # those that the order, the condition and the reader need; all if empty

    def first(self, rows: pa.Table) -> pa.Table:
        order = [(name.removeprefix("-"), "descending" if name[0] == "-" else "ascending") for name in self.order]
        keys = plain(rows.select([name for name, _ in order]))
        return plain(rows.take(pc.sort_indices(keys, order)[: self.most]))


@dataclass(frozen=True)
class Picked:
    rows: list[Row] = field(default_factory=list)
    total: int = 0  # rows that met the condition


class _Kept(NamedTuple):
    rows: pa.Table
    total: int


def fetch(tables: Tables, picks: Mapping[Hashable, Pick], period: str | None = None) -> dict[Hashable, Picked]:
    """Serve all the picks from one reading of their tables. A table that the run lacks gives no rows.

    With a `period`, of the other periods a pick may only ask for the overall segment.
    """
    kept: dict[Hashable, _Kept] = {}
    names = sorted({pick.table for pick in picks.values()})
    for partition in tables.gather(names, partial(_reduce, picks), period):
        for key, more in partition.items():
            kept[key] = _merge(picks[key], kept.get(key), more)
    return {key: Picked(kept[key].rows.to_pylist(), kept[key].total) if key in kept else Picked() for key in picks}


def _reduce(picks: Mapping[Hashable, Pick], tables: Named) -> dict[Hashable, _Kept]:
    kept: dict[Hashable, _Kept] = {}
    for name, table in tables:
        for key, pick in picks.items():
            if pick.table == name:
                rows = table.select(list(dict.fromkeys(pick.columns)) or table.column_names).filter(pick.where)
                if rows.num_rows:
                    kept[key] = _merge(pick, kept.get(key), _Kept(pick.first(rows), rows.num_rows))
    return kept


def _merge(pick: Pick, held: _Kept | None, more: _Kept) -> _Kept:
    if held is None:
        return more
    return _Kept(pick.first(pa.concat_tables([held.rows, more.rows])), held.total + more.total)
