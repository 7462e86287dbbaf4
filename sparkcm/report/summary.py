"""The few rows that sum up a run's latest period. Their number does not grow with the segments."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparkcm.decisions.comparisons import HEADLINES as HEADLINES
from sparkcm.spec.job import OVERALL
from sparkcm.tables.access import Named, Tables
from sparkcm.tables.run import Run

Row = dict[str, Any]

# What the weakest segments are weakest at. It must have an interval.
RANKED_BY = {"binary": "f1", "multiclass": "accuracy", "multilabel": "samples_f1"}
MOST_DECISIONS, MOST_CELLS, MOST_SEGMENTS, MOST_CHECKS = 6, 150, 5, 8


@dataclass(frozen=True)
class Summary:
    run: Run
    period: str
    tables: list[str]
    metrics: list[Row]  # overall, for the first few models and decisions
    confusion: list[Row]  # the largest overall cells
    weakest: list[Row]
    score_metrics: list[Row]
    operating_points: list[Row]
    comparisons: list[Row]  # overall
    fairness: list[Row]  # the widest gaps between extremes
    findings: list[Row]
    checks: list[Row]  # those that did not pass, of any period


def summarise(tables: Tables) -> Summary:
    run = tables.run
    period = list(run.records)[-1]
    weak = f"{RANKED_BY[run.task.kind]}_upper"
    latest = pc.field("period") == period
    overall, segments = latest & (pc.field("segment_by") == OVERALL), latest & (pc.field("segment_by") != OVERALL)
    # For each part: its table, its rows, their order and their number. A minus sorts downwards.
    parts = {
        "metrics": ("metrics", overall, "model threshold", MOST_DECISIONS),
        "confusion": ("confusion", overall, "-n", MOST_CELLS),
        # By the upper bound, so that a segment of two unlucky rows does not lead the list.
        "weakest": ("metrics", segments, f"{weak} segment_key", MOST_SEGMENTS),
        "score_metrics": ("score_metrics", overall, "-n_positive", MOST_CELLS),
        "operating_points": ("operating_points", overall, "model objective", 12),
        "comparisons": ("comparisons", overall, "against model decision", MOST_CELLS),
        "fairness": ("fairness", latest & (pc.field("against") == "extremes"), "-difference criterion", MOST_SEGMENTS),
        "findings": ("findings", segments, "rank model decision metric", MOST_SEGMENTS),
        "checks": (
            "checks",
            pc.field("verdict") != "pass",
            "-is_blocking verdict -period check_name -n segment_key model",
            MOST_CHECKS + 1,
        ),
    }
    found = defaultdict(list)
    for partition in tables.gather(sorted({part[0] for part in parts.values()}), partial(_firsts, parts)):
        for part, rows in partition.items():
            found[part].append(rows)
    rows = {part: _first(found[part], *parts[part][2:]).to_pylist() if found[part] else [] for part in parts}
    rows["weakest"] = [row for row in rows["weakest"] if row[weak] is not None]
    return Summary(run, period, tables.names, **rows)


def _firsts(parts: dict[str, Any], tables: Named) -> dict[str, pa.Table]:
    kept: dict[str, pa.Table] = {}
    for name, table in tables:
        for part, (source, wanted, order, length) in parts.items():
            if source == name:
                rows = table.filter(wanted)
                kept[part] = _first(
                    [_first([rows], order, length), *([kept[part]] if part in kept else [])], order, length
                )
    return kept


def _first(tables: list[pa.Table], order: str, length: int) -> pa.Table:
    table = pa.concat_tables(tables)
    directions = {name.lstrip("-"): "descending" if name[0] == "-" else "ascending" for name in order.split()}
    keys = plain(table.select(list(directions)))
    return plain(table.take(pc.sort_indices(keys, list(directions.items()))[:length]))


def plain(table: pa.Table) -> pa.Table:
    """The table with its dictionaries decoded."""
    return table.cast(pa.schema([(f.name, getattr(f.type, "value_type", f.type)) for f in table.schema]))
