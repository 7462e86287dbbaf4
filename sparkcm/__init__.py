"""Per-segment classifier evaluation on Spark."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkcm.errors import InputError, SparkcmError
from sparkcm.version import __version__

if TYPE_CHECKING:
    from sparkcm.api import Result, evaluate, rollup

__all__ = ["InputError", "Result", "SparkcmError", "__version__", "evaluate", "rollup"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `sparkcm.metrics` needs no Spark and workers load only what they run.
    if name not in __all__:
        raise AttributeError(f"module 'sparkcm' has no attribute {name!r}")
    return getattr(import_module("sparkcm.api"), name)
