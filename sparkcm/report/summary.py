"""The few rows that sum up a run's latest period. Their number does not grow with the segments."""

from collections.abc import Hashable
from dataclasses import dataclass

import pyarrow.compute as pc

from sparkcm.decisions.comparisons import HEADLINES as HEADLINES
from sparkcm.report.picks import Pick, Row, fetch
from sparkcm.spec.job import OVERALL
from sparkcm.tables.access import Tables
from sparkcm.tables.run import Run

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
    extremes = latest & (pc.field("against") == "extremes")
    worst_first = ["-is_blocking", "verdict", "-period", "check_name", "-n", "segment_key", "model"]
    picks: dict[Hashable, Pick] = {
        "metrics": Pick("metrics", overall, ["model", "threshold"], MOST_DECISIONS),
        "confusion": Pick("confusion", overall, ["-n"], MOST_CELLS),
        # By the upper bound, so that a segment of two unlucky rows does not lead the list.
        "weakest": Pick("metrics", segments & pc.field(weak).is_valid(), [weak, "segment_key"], MOST_SEGMENTS),
        "score_metrics": Pick("score_metrics", overall, ["-n_positive"], MOST_CELLS),
        "operating_points": Pick("operating_points", overall, ["model", "objective"], 12),
        "comparisons": Pick("comparisons", overall, ["against", "model", "decision"], MOST_CELLS),
        "fairness": Pick("fairness", extremes, ["-difference", "criterion"], MOST_SEGMENTS),
        "findings": Pick("findings", segments, ["rank", "model", "decision", "metric"], MOST_SEGMENTS),
        "checks": Pick("checks", pc.field("verdict") != "pass", worst_first, MOST_CHECKS + 1),
    }
    return Summary(run, period, tables.names, **{str(key): each.rows for key, each in fetch(tables, picks).items()})
