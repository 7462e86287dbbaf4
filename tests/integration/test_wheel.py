"""The built wheel, outside the checkout, in a Python that has only the dependencies that it declares."""

import subprocess
import sys
import tomllib

import pytest

from tests.integration import machines
from tests.integration.machines import LIGHT_JVM, PATIENCE, ROOT

FLAGS = ["--input", "predictions", "--label", "label", "--score", "score", "--time", "day", "--segment", "country"]


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    home = tmp_path_factory.mktemp("wheel")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    python = machines.python_with(home / "python", declared)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", home, ROOT], check=True)
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-index", *home.glob("*.whl")]
    subprocess.run(install, check=True, cwd=home)
    return python.with_name("sparkcm")


def run(arguments, folder, **variables):
    env = machines.environment(**variables)
    return subprocess.run(arguments, cwd=folder, env=env, capture_output=True, text=True, timeout=PATIENCE)


def test_the_installed_command_evaluates(command, tmp_path):
    machines.write_predictions(tmp_path / "predictions", files=2, rows=500, countries=["KR", "US"], seed=3)
    done = run([command, "evaluate", *FLAGS, "--output", "output"], tmp_path, JAVA_TOOL_OPTIONS=LIGHT_JVM)
    assert done.returncode == 0, done.stderr
    assert machines.stored_counts(tmp_path / "output") == machines.true_counts(tmp_path / "predictions")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["output", "predictions"]


def test_missing_java_is_one_line(command, tmp_path):
    done = run([command, "evaluate", *FLAGS], tmp_path, PATH=tmp_path, JAVA_HOME="")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "sparkcm: Spark needs Java 17 or later. Install it, and put it on PATH or set JAVA_HOME.\n"
