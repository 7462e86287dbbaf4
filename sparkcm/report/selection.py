"""The rows that the HTML report shows. Their number grows with neither the segments, the classes nor the models."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from sparkcm.decisions.checks import VERDICTS
from sparkcm.metrics.counts import CELLS
from sparkcm.metrics.definitions import METRICS
from sparkcm.report.picks import Pick, Picked, Row, fetch
from sparkcm.report.summary import HEADLINES, RANKED_BY
from sparkcm.spec import limits
from sparkcm.spec.job import OVERALL
from sparkcm.tables.access import Tables
from sparkcm.tables.run import Record, Run
from sparkcm.tables.schemas import RUNS

# docs/report.md lists these. The larger ones are shared out among the models and decisions.
MODELS, DECISIONS = 6, 12
SEGMENT_ROWS, CLASS_ROWS, TREND_ROWS, DECISION_ROWS = 2_000, 600, 4_800, 300
CURVES, CURVE_SEGMENTS, MATRIX_CLASSES, PAIRS = 96, 48, 12, 50

SCORE_HEADLINES = ("roc_auc", "average_precision", "log_loss", "calibration_error")
MACRO, AVERAGES = "(macro)", ["(macro)", "(weighted)"]
KEY = ("period", "model", "segment_by", "segment", "segment_key")

column = pc.field
IS_OVERALL = column("segment_by") == OVERALL


class View(NamedTuple):
    """A model with one of its decisions; or with none, for the metrics over all thresholds."""

    model: str
    decision: str = ""

    @classmethod
    def of(cls, row: Row) -> "View":
        return cls(row["model"], row.get("decision", ""))

    @property
    def rows(self) -> pc.Expression:
        of_model = column("model") == self.model
        return of_model & (column("decision") == self.decision) if self.decision else of_model


@dataclass(frozen=True)
class Selection:
    run: Run
    models: list[str]  # the baseline last
    overall: dict[View, Row]  # rows of `metrics`; the first leads the page
    scores: dict[View, Row]  # rows of `score_metrics`: the positive class, or the macro average
    subjects: list[Row]  # the segments or classes whose curves are drawn
    picked: dict[Hashable, Picked]

    @property
    def record(self) -> Record:
        """The latest period's row of `runs`. One that was never stored lacks its NULL columns."""
        return dict.fromkeys(RUNS.arrow.names) | list(self.run.records.values())[-1]

    def __getitem__(self, key: Hashable) -> Picked:
        return self.picked.get(key, Picked())

    @property
    def has_every_subject(self) -> bool:
        shown = {(row["segment_key"], row["class_label"]) for row in self.subjects}
        found = self["subjects", "largest"]
        return found.total == sum((row["segment_key"], row["class_label"]) in shown for row in found.rows)

    def ranked(self, part: str, view: View) -> Picked:
        """The weakest and the largest segments or classes, the weakest first."""
        weakest, largest = self[part, "weakest", view], self[part, "largest", view]
        return Picked(_distinct(weakest.rows + largest.rows), weakest.total)


def select(tables: Tables) -> Selection:
    """Two readings: the first finds the models and curves to show, and the second fetches their rows."""
    run = tables.run
    period = list(run.records)[-1]
    first = fetch(tables, dict(_overview(run, column("period") == period)), period)
    names = {row["model"] for part in ("overall", "scores") for row in first[part].rows}
    baseline = [name for name in names if name == run.job.compare.baseline]
    models = sorted(names.difference(baseline))[: MODELS - len(baseline)] + baseline
    scores = {View(model): row for model in models for row in first["scores"].rows if row["model"] == model}
    candidates = zip_longest(*(first["subjects", order].rows for order in ("weakest", "largest")))
    subjects = _distinct(row for row in chain(scores.values() if run.task.positive else (), *candidates) if row)
    subjects = subjects[: min(CURVES // max(len(scores), 1), CURVE_SEGMENTS)]
    chosen = Selection(run, models, _spread(first["overall"].rows, models), scores, subjects, first)

    details = chain(_counts(chosen), _rankings(chosen), _curves(chosen), _decisions(chosen))
    picks = {key: replace(pick, where=(column("period") == period) & pick.where) for key, pick in details}
    return replace(chosen, picked=first | fetch(tables, picks | dict(_trends(chosen)), period))


Picks = Iterator[tuple[Hashable, Pick]]


def _distinct(rows: Iterable[Row]) -> list[Row]:
    return list({(row["segment_key"], row.get("class_label")): row for row in rows}.values())


def _spread(rows: list[Row], models: list[str]) -> dict[View, Row]:
    """Each model's share of the decisions, evenly spaced over its thresholds."""
    by_model = defaultdict(list)
    for row in rows:
        by_model[row["model"]].append(row)
    return {
        View.of(own[i]): own[i]
        for own in map(by_model.__getitem__, models)
        for i in np.linspace(0, len(own) - 1, min(len(own), DECISIONS // len(models))).round().astype(int)
    }


def _with_intervals(*metrics: str) -> list[str]:
    return [name for metric in metrics for name in METRICS[metric].columns]


def _metric_columns(run: Run) -> list[str]:
    metrics = (*HEADLINES[run.task.kind], "majority_accuracy", "predicted_positive_rate", "prevalence")
    return [*KEY, "decision", "threshold", "n", "n_classes", "weight", *CELLS, *_with_intervals(*metrics)]


SCORE_COLUMNS = (
    *KEY,
    *("class_label", "n", "n_positive", "roc_auc_min", "roc_auc_max", "is_exact"),
    *_with_intervals(*SCORE_HEADLINES),
)
CLASS_COLUMNS = (*KEY, "decision", "class_label", "support", *_with_intervals("precision", "recall", "f1"))
# By the upper bound, so that a segment of two unlucky rows does not lead the list.
WEAKEST_AUC = ("roc_auc_upper", "roc_auc")
IS_CLASS = ~column("class_label").isin(AVERAGES)


def _main_class(run: Run) -> pc.Expression:
    return column("class_label") == (run.task.positive or MACRO)


def _overview(run: Run, latest: pc.Expression) -> Picks:
    order, most = ("model", "threshold", "decision"), MODELS * (limits.THRESHOLDS + 1)
    yield "overall", Pick("metrics", latest & IS_OVERALL, order, most, _metric_columns(run))
    main = latest & IS_OVERALL & _main_class(run)
    yield "scores", Pick("score_metrics", main, ["model"], limits.MODELS, SCORE_COLUMNS)
    # A binary task has curves for segments, and the others for classes.
    subject = latest & (~IS_OVERALL & _main_class(run) if run.task.positive else IS_OVERALL & IS_CLASS)
    for name, by in {"weakest": WEAKEST_AUC, "largest": ("-n", "-n_positive")}.items():
        pick = Pick("score_metrics", subject, (*by, "segment_key", "class_label"), CURVES, SCORE_COLUMNS)
        yield ("subjects", name), pick


def _counts(chosen: Selection) -> Picks:
    for view in chosen.overall if chosen.run.task.kind == "multiclass" else ():
        order = ("-weight", "actual", "predicted")
        cells = Pick("confusion", IS_OVERALL & view.rows, order, MATRIX_CLASSES**2)
        yield ("cells", view), cells
        yield ("pairs", view), replace(cells, where=cells.where & (column("actual") != column("predicted")), most=PAIRS)


def _rankings(chosen: Selection) -> Picks:
    run = chosen.run
    metric = RANKED_BY[run.task.kind]
    # For each part: its views, its rows from the weakest, and what makes one large.
    parts = {
        "segments": (
            chosen.overall,
            Pick("metrics", ~IS_OVERALL, (f"{metric}_upper", metric), SEGMENT_ROWS, _metric_columns(run)),
            "-n",
        ),
        "segment_scores": (
            chosen.scores,
            Pick("score_metrics", ~IS_OVERALL & _main_class(run), WEAKEST_AUC, SEGMENT_ROWS, SCORE_COLUMNS),
            "-n",
        ),
    }
    if run.task.kind != "binary":
        classes = Pick("class_metrics", IS_OVERALL, ("f1_upper", "class_label"), CLASS_ROWS, CLASS_COLUMNS)
        scored = Pick("score_metrics", IS_OVERALL & IS_CLASS, (*WEAKEST_AUC, "class_label"), CLASS_ROWS, SCORE_COLUMNS)
        parts["classes"] = chosen.overall, classes, "-support"
        parts["class_scores"] = chosen.scores, scored, "-n_positive"
    for part, (views, pick, size) in parts.items():
        for view in views:
            own = replace(pick, where=pick.where & view.rows, most=pick.most // len(views) // 2)
            yield (part, "weakest", view), replace(own, order=(*pick.order, "segment_key"))
            yield (part, "largest", view), replace(own, order=(size, *pick.order, "segment_key"))


def _curves(chosen: Selection) -> Picks:
    if not chosen.subjects:
        return
    keys, classes = (sorted({row[name] for row in chosen.subjects}) for name in ("segment_key", "class_label"))
    of_segments = column("segment_key").isin(keys) & column("model").isin(chosen.models)
    where, most = of_segments & column("class_label").isin(classes), CURVES * 1_000
    yield "curves", Pick("curves", where, ["threshold"], most, (*KEY, "class_label", "threshold", *CELLS))
    yield "calibration", Pick("calibration", where, ["bin"], most)
    yield "operating_points", Pick("operating_points", where, ["objective", "model", "class_label"], CURVES * 10)
    if decisions := [view.decision for view in chosen.overall]:
        decided, columns = column("decision").isin(decisions), (*KEY, "decision", "threshold", *CELLS)
        if chosen.run.task.positive:
            yield "thresholds", Pick("metrics", of_segments & decided, ["threshold"], most, columns)
        else:
            yield "thresholds", Pick("class_metrics", where & decided, ["threshold"], most, (*columns, "class_label"))


def _trends(chosen: Selection) -> Picks:
    if len(chosen.run.records) > 1:
        order, most = ["-period_start", "-period"], TREND_ROWS // max(len(chosen.overall) + len(chosen.models), 1)
        for view in chosen.overall:
            columns = ("period_start", *_metric_columns(chosen.run))
            yield ("trend", view), Pick("metrics", IS_OVERALL & view.rows, order, most, columns)
        for view in map(View, chosen.models):  # the latest period may have no labels yet, and so no scores
            where = IS_OVERALL & view.rows & _main_class(chosen.run)
            yield ("trend", view), Pick("score_metrics", where, order, most, ("period_start", *SCORE_COLUMNS))


def _decisions(chosen: Selection) -> Picks:
    shown = pc.scalar(False)
    for view in {*chosen.overall, *chosen.scores}:
        shown |= (column("model") == view.model) & (column("decision") == view.decision)
    ties = ("model", "decision", "segment_key", "metric")

    def pick(table: str, where: pc.Expression, *order: str) -> Pick:
        return Pick(table, where, (*order, *ties), DECISION_ROWS)

    for against in ("baseline", "previous"):
        where, worse = shown & (column("against") == against), column("outcome") == "worse"
        yield (against, "overall"), pick("comparisons", where & IS_OVERALL)
        yield (against, "worse"), pick("comparisons", where & ~IS_OVERALL & worse, "p_value")
        yield (against, "others"), pick("comparisons", where & ~IS_OVERALL & ~worse, "-n")
    yield "extremes", pick("fairness", shown & (column("against") == "extremes"), "-difference_lower", "criterion")
    yield "references", pick("fairness", shown & (column("against") == "reference"), "is_small", "-n", "criterion")
    yield "findings", pick("findings", shown & (column("kind") == "segment"), "rank")
    for verdict in VERDICTS:  # of every model, shown or not
        yield verdict, pick("checks", column("verdict") == verdict, "-n", "check_name")
