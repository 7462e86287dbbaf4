"""The parts of a job that ask for a decision: comparisons, fairness, findings and checks."""

from dataclasses import dataclass
from typing import Literal

from sparkcm.spec.conditions import Condition


@dataclass(frozen=True)
class Compare:
    baseline: str | None = None
    row_id: tuple[str, ...] = ()  # pairs the rows of a model column
    previous: bool = False


@dataclass(frozen=True)
class Fairness:
    segment_by: str
    reference: str | None = None


@dataclass(frozen=True)
class Findings:
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Check:
    require: str
    segment_by: str = "overall"
    against: Literal["baseline", "previous"] | None = None

    def __post_init__(self) -> None:
        Condition.parse(self.require)
