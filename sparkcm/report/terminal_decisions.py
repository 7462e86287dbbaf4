"""The terminal summary's sections on comparisons, fairness, findings and checks."""

import itertools
from collections.abc import Iterator

from rich.console import RenderableType

from sparkcm.decisions.checks import VERDICTS
from sparkcm.report.picks import Row
from sparkcm.report.summary import HEADLINES, MOST_CHECKS, Summary
from sparkcm.report.terminal_text import estimate, grid, text, title
from sparkcm.spec.job import OVERALL
from sparkcm.spec.periods import ALL

STYLES = {"pass": "green", "better": "green", "inconclusive": "yellow", "fail": "red", "worse": "red"}
MOST_COMPARISONS = 3


def comparisons(summary: Summary) -> Iterator[RenderableType]:
    order = (*HEADLINES[summary.run.task.kind], "roc_auc")
    of_scores = [row for row in summary.comparisons if not row["decision"]]
    groups = itertools.groupby(summary.comparisons, lambda row: (row["against"], row["model"], row["decision"]))
    decided = [(key, list(rows)) for key, rows in groups]
    shown = [each for each in decided if each[0][2]] or decided
    for i, ((against, model, decision), rows) in enumerate(shown[:MOST_COMPARISONS]):
        first = rows[0]
        rows += [row for row in of_scores if decision and (row["against"], row["model"]) == (against, model)]
        paired = f"paired on {first['n_paired']:,} rows" if first["is_paired"] else "unpaired"
        yield from [""] * bool(i)
        yield text(f"{title(first)} against {first['baseline']}, {paired}", "bold")
        table = grid("", "difference", "p", "")
        for row in sorted(rows, key=lambda row: order.index(row["metric"])):
            p_value = "" if row["p_value"] is None else "<0.001" if row["p_value"] < 0.001 else f"{row['p_value']:.3f}"
            outcome = text(row["outcome"], STYLES.get(row["outcome"], ""))
            table.add_row(row["metric"], estimate(row, "difference", "+.4f"), p_value, outcome)
        yield table
        for row in rows:
            if row["metric"] == "accuracy" and row["is_paired"]:
                yield text(f"It fixes {row['n_fixed']:,} rows and breaks {row['n_broken']:,}.")


def fairness(summary: Summary) -> Iterator[RenderableType]:
    if rows := [row for row in summary.fairness if row["difference"] is not None]:
        table = grid("Widest fairness gaps", "", "lowest", "highest", "difference", left=4)
        for row in rows:
            names = (f"{row['segment_by']}: {row['criterion']}", title(row), row["segment"], row["reference"])
            table.add_row(*map(text, names), estimate(row, "difference"))
        yield table


def findings(summary: Summary) -> Iterator[RenderableType]:
    if "findings" not in summary.tables:
        return
    yield text("Findings" if summary.findings else "Findings: no segment is clearly worse than the rest", "bold")
    for row in summary.findings:
        yield text(f"  {title(row) + ': ' if len(summary.metrics) > 1 else ''}{row['description']}")


def verdict(summary: Summary) -> Iterator[RenderableType]:
    records = [record for record in summary.run.records.values() if record.get("verdict")]
    if not records:
        return
    worst = max((record["verdict"] for record in records), key=VERDICTS.index)
    blocked = any(record["is_blocked"] for record in records)
    count = sum(record["verdict"] == worst for record in records)
    periods = f" in {count} of {len(records)} periods" if len(records) > 1 else ""
    effect = "" if worst != "inconclusive" else ", which blocks" if blocked else ", which the job allows"
    yield text(f"Verdict: {worst}{periods}{effect}", f"bold {STYLES[worst]}")
    for row in summary.checks[:MOST_CHECKS]:
        yield text(f"  {row['verdict']}: ", STYLES[row["verdict"]]) + text(f"{row['check_name']} [{_subject(row)}]")
        yield text(f"    {row['reason']}")
    if len(summary.checks) > MOST_CHECKS:
        yield text("  The checks table has more that did not pass.")


def _subject(row: Row) -> str:
    segment = row["segment"] if row["segment_by"] != OVERALL and row["n_judged"] else ""
    label = row["class_label"] and f"class {row['class_label']}"
    return ", ".join(filter(None, (row["period"] * (row["period"] != ALL), title(row), label, segment))) or OVERALL
