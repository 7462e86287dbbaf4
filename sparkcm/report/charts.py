"""The report's matrices, and its curves and trends as data for the scripts in page/."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sparkcm.metrics.counts import CELLS
from sparkcm.report import wording
from sparkcm.report.grids import rounded
from sparkcm.report.picks import Row
from sparkcm.report.selection import MATRIX_CLASSES, Selection, View
from sparkcm.report.summary import HEADLINES

CALIBRATION = ("mean_score", "observed_rate", "observed_rate_lower", "observed_rate_upper")


@dataclass(frozen=True)
class Matrix:
    name: str
    classes: list[str]
    counts: list[list[float]]  # by label, then by prediction


def matrices(chosen: Selection) -> list[Matrix]:
    """The overall confusion matrix of each model and decision that has few enough classes."""
    task, made = chosen.run.task, []
    for view, row in chosen.overall.items():
        if not row["n"]:
            continue
        if task.kind == "binary":
            classes, counts = (
                [task.positive or "", task.negative or ""],
                [[row["tp"], row["fn"]], [row["fp"], row["tn"]]],
            )
        elif task.kind == "multiclass" and row["n_classes"] <= MATRIX_CLASSES:
            cells = {(cell["actual"], cell["predicted"]): cell["weight"] for cell in chosen["cells", view].rows}
            found = {label for pair in cells for label in pair}
            classes = [label for label in task.classes if label in found] or sorted(found)
            counts = [[cells.get((actual, predicted), 0) for predicted in classes] for actual in classes]
        else:
            continue
        made.append(Matrix(wording.view_name(view), classes, counts))
    return made


def subjects(chosen: Selection) -> list[dict[str, Any]]:
    """For each segment or class that has curves: each model's points, calibration and named thresholds."""
    positive = chosen.run.task.positive
    rows: dict[tuple[str, str, str | None], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for part in ("curves", "calibration", "thresholds", "operating_points"):
        for row in chosen[part].rows:
            rows[row["model"], row["segment_key"], row.get("class_label", positive)][part].append(row)
    made = []
    for subject in chosen.subjects:
        own = {model: rows[model, subject["segment_key"], subject["class_label"]] for model in chosen.models}
        if curves := [_curve(model, **parts) for model, parts in own.items() if parts["curves"]]:
            name = wording.segment_of(subject) if positive else f"{wording.short(subject['class_label'])} or not"
            made.append({"name": name, "curves": curves})
    return sorted(made, key=lambda subject: (subject["name"] != wording.ALL_ROWS, subject["name"]))


def _curve(model: str, **parts: list[Row]) -> dict[str, Any]:
    def total(row: Row) -> float:
        return sum(row[cell] for cell in CELLS)

    curve = parts["curves"]
    named = [(f"The job's {row['threshold']}", row) for row in parts.get("thresholds", [])]
    named += [(wording.short(row["objective"], 40), row) for row in parts.get("operating_points", [])]
    # A job may count unscored rows as negative. Its own counts are then of other rows than the curve's.
    stops = [
        (name, row) for name, row in named if row["threshold"] is not None and math.isclose(total(row), total(curve[0]))
    ]
    points = {row["threshold"]: row for row in (*curve, *(row for _, row in stops))}
    return {
        "model": wording.short(model),
        "points": [[at, *(_count(points[at][cell]) for cell in CELLS)] for at in sorted(points)],
        "stops": [[name, row["threshold"]] for name, row in stops],
        "calibration": [
            [*(rounded(row[name]) for name in CALIBRATION), row["n"]] for row in parts.get("calibration", [])
        ],
    }


def _count(value: float) -> float | None:
    return round(value) if value.is_integer() or value > 1e6 else rounded(value)


def trends(chosen: Selection) -> dict[str, Any]:
    """A chart for each headline metric, with a line for each model and decision."""
    decided, scored = list(chosen.overall), [view for view in map(View, chosen.models) if chosen["trend", view].rows]
    by_period = {view: {row["period"]: row for row in chosen["trend", view].rows} for view in decided + scored}
    found = {period for rows in by_period.values() for period in rows}
    records = [record for period, record in chosen.run.records.items() if period in found]

    def chart(metric: str, views: list[View]) -> dict[str, Any]:
        def line(view: View) -> dict[str, Any]:
            rows = [by_period[view].get(record["period"], {}) for record in records]
            ends = [[rounded(row.get(metric + end)) for row in rows] for end in ("", "_lower", "_upper")]
            alone = sum(other.model == view.model for other in views) == 1
            name = wording.view_name(View(view.model) if alone else view)
            return {"name": name, "model": wording.short(view.model), "values": ends}

        return {"title": wording.title_of(metric), "kind": wording.kind_of(metric), "lines": list(map(line, views))}

    one_each = list({view.model: view for view in decided or scored}.values())
    charts = [chart(metric, decided) for metric in HEADLINES[chosen.run.task.kind][:3]]
    charts += [chart("roc_auc", scored), chart("prevalence", one_each), chart("n", one_each)]
    return {
        "periods": [[record["period"], f"{record['period_start']:%Y-%m-%d %H:%M}"] for record in records],
        "immature": [record["period"] for record in records if not record["is_mature"]],
        "charts": [each for each in charts if any(v is not None for line in each["lines"] for v in line["values"][0])],
    }
