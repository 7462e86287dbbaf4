"""The few rows that sum up a run's latest period. Their number does not grow with the segments."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkcm.spec.job import OVERALL
from sparkcm.tables.access import Named, Tables
from sparkcm.tables.run import Run

Row = dict[str, Any]

HEADLINES = {
    "binary": ("precision", "recall", "f1", "specificity", "mcc", "accuracy"),
    "multiclass": ("accuracy", "macro_f1", "weighted_f1", "balanced_accuracy", "kappa", "mcc"),
    "multilabel": ("micro_f1", "macro_f1", "samples_f1", "subset_accuracy", "hamming_loss"),
}
# What the weakest segments are weakest at. It must have an interval.
RANKED_BY = {"binary": "f1", "multiclass": "accuracy", "multilabel": "samples_f1"}
MOST_DECISIONS, MOST_CELLS, MOST_SEGMENTS = 6, 150, 5


@dataclass(frozen=True)
class Summary:
    run: Run
    period: str
    metrics: list[Row]  # overall, for the first few models and decisions
    confusion: list[Row]  # the largest overall cells
    weakest: list[Row]
    score_metrics: list[Row]
    operating_points: list[Row]


def summarise(tables: Tables) -> Summary:
    run = tables.run
    period = list(run.records)[-1]
    weak = f"{RANKED_BY[run.task.kind]}_upper"
    # For each part: its table, whether it is of the overall segment, its order and its length.
    parts = {
        "metrics": ("metrics", True, [("model", "ascending"), ("threshold", "ascending")], MOST_DECISIONS),
        "confusion": ("confusion", True, [("n", "descending")], MOST_CELLS),
        # By the upper bound, so that a segment of two unlucky rows does not lead the list.
        "weakest": ("metrics", False, [(weak, "ascending"), ("segment_key", "ascending")], MOST_SEGMENTS),
        "score_metrics": ("score_metrics", True, [("n_positive", "descending")], MOST_CELLS),
        "operating_points": ("operating_points", True, [("model", "ascending"), ("objective", "ascending")], 12),
    }
    found = defaultdict(list)
    for partition in tables.gather(sorted({part[0] for part in parts.values()}), partial(_firsts, parts, period)):
        for part, rows in partition.items():
            found[part].append(rows)
    rows = {part: _first(found[part], *parts[part][2:]).to_pylist() if found[part] else [] for part in parts}
    rows["weakest"] = [row for row in rows["weakest"] if row[weak] is not None]
    return Summary(run, period, **rows)


def _firsts(parts: dict[str, Any], period: str, tables: Named) -> dict[str, pa.Table]:
    kept: dict[str, pa.Table] = {}
    for name, table in tables:
        overall = pc.equal(table["segment_by"], OVERALL)
        for part, (source, of_overall, order, length) in parts.items():
            if source == name:
                rows = table.filter(pc.and_(pc.equal(table["period"], period), pc.equal(overall, of_overall)))
                kept[part] = _first(
                    [_first([rows], order, length), *([kept[part]] if part in kept else [])], order, length
                )
    return kept


def _first(tables: list[pa.Table], order: list[tuple[str, str]], length: int) -> pa.Table:
    table = pa.concat_tables(tables)
    keys = plain(table.select([name for name, _ in order]))
    return plain(table.take(pc.sort_indices(keys, order)[:length]))


def plain(table: pa.Table) -> pa.Table:
    """The table with its dictionaries decoded."""
    return table.cast(pa.schema([(f.name, getattr(f.type, "value_type", f.type)) for f in table.schema]))
