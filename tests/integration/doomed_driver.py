"""doomed_driver.py POINT OUTPUT ARGUMENTS...: the command line, killed with its JVM once the output reaches POINT."""

import os
import signal
import sys
from pathlib import Path

from sparkcm.cli import main

point, output, *arguments = sys.argv[1:]


def files():
    """The data files of the tables, and any others: those of `runs` aside, which keep their names."""
    found = {path.relative_to(output) for path in Path(output).rglob("*.parquet")}
    hidden = {path for path in found if any(part.startswith(("_", ".")) for part in path.parts)}
    return {path for path in found - hidden if path.parts[0] != "runs"}, hidden


def reached():
    published, staged = files()
    return {"staged": staged, "first table": published - before, "last table": not published & before}[point]


def watch(frame, event, _):
    if "/sparkcm/store/" not in frame.f_code.co_filename:
        return None
    if event == "return" and reached():
        os.killpg(0, signal.SIGKILL)
    return watch


before = files()[0]
sys.settrace(watch)
main([*arguments, "--output", output])
