"""spark-submit with the zip, to a master and two workers whose Python has only what clusters usually have."""

import subprocess
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pyspark
import pytest

from tests.integration import machines
from tests.integration.machines import LIGHT_JVM, PATIENCE, ROOT, running, wait_for

SPARK = Path(pyspark.__file__).parent
ZIP = ROOT / "dist" / "sparkcm.zip"

# Loaded by the executors' Python: the first task to reach its third row group says so, and waits to be killed.
STALL = """
import itertools, os, time

if signal := os.environ.get("STALL_SIGNAL"):
    from pyarrow.parquet import ParquetFile

    read, calls = ParquetFile.iter_batches, itertools.count(1)

    def stall(*args, **options):
        if next(calls) == 3:
            try:
                os.symlink(str(os.getpid()), signal)
                time.sleep(600)
            except FileExistsError:
                pass
        return read(*args, **options)

    ParquetFile.iter_batches = stall
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    python = machines.python_with(folder, ["pyarrow", "numpy", "pandas", "scipy"])
    (next(folder.glob("lib/*/site-packages")) / "sitecustomize.py").write_text(STALL)
    return python


@pytest.fixture(scope="module")
def env(python):
    return machines.environment(SPARK_HOME=SPARK, PYSPARK_PYTHON=python, JAVA_TOOL_OPTIONS=LIGHT_JVM)


@pytest.fixture(scope="module")
def run(env, tmp_path_factory):
    """One evaluation on the cluster, which loses an executor in mid-scan."""
    home = tmp_path_factory.mktemp("cluster")
    predictions, output, stalled, log = (home / name for name in ("predictions", "output", "stalled", "driver.log"))
    machines.write_predictions(predictions, files=4, rows=300_000, countries=["KR", "US", "DE"], seed=1)
    job = home / "elsewhere" / "nightly.toml"
    job.parent.mkdir()
    job.write_text(f'input = "{predictions}"\nlabel = "label"\nscore = "score"\ntime = "day"\nsegments = ["country"]\n')
    with ExitStack() as stack:
        master, workers = start_cluster(stack, home, env)
        submit = [SPARK / "bin/spark-submit", "--master", master, "--py-files", ZIP, "--files", job]
        settings = {
            "spark.driver.memory": "768m",
            "spark.executor.memory": "512m",
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.cores.max": "2",
            "spark.scheduler.minRegisteredResourcesRatio": "1",
            "spark.executorEnv.STALL_SIGNAL": stalled,
        }
        submit += [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
        command = [*submit, ROOT / "jobs/evaluate.py", "nightly.toml", "--output", output, "--where", "score >= 0"]
        driver = stack.enter_context(running(command, log, env=env, cwd=home))
        wait_for(stalled.is_symlink, driver, log)
        task = psutil.Process(int(stalled.readlink().name))
        (executor,) = (parent for parent in task.parents() if parent.ppid() in workers)
        for process in [executor, *executor.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        assert driver.wait(PATIENCE) == 0, log.read_text()[-5000:]
    return SimpleNamespace(home=home, predictions=predictions, output=output, printed=log.read_text())


def start_cluster(stack, home, env):
    """The master's address, and the workers' process ids."""
    env = env | {"SPARK_DAEMON_MEMORY": "256m", "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    port = machines.free_port()
    master = f"spark://127.0.0.1:{port}"

    def start(role, log, *arguments):
        command = [SPARK / "bin/spark-class", f"org.apache.spark.deploy.{role}", "--host", "127.0.0.1"]
        command += ["--webui-port", "0", *arguments]
        return stack.enter_context(running(command, home / log, env=env, cwd=home))

    leader = start("master.Master", "master.log", "--port", port)
    workers = [
        start("worker.Worker", f"{name}.log", "--cores", 1, "--memory", "1g", "--work-dir", home / name, master).pid
        for name in ("worker1", "worker2")
    ]
    log = home / "master.log"
    wait_for(lambda: log.read_text().count("Registering worker") == 2, leader, log)
    return master, workers


def test_the_zip_has_no_native_code():
    assert not [name for name in zipfile.ZipFile(ZIP).namelist() if name.endswith((".so", ".pyd", ".dylib"))]


def test_the_clusters_python_lacks_what_the_zip_carries(python, env, tmp_path):
    found = "from importlib.util import find_spec as f; print([n for n in ('sparkcm', 'click', 'cattrs') if f(n)])"
    assert subprocess.check_output([python, "-c", found], env=env, cwd=tmp_path, text=True) == "[]\n"


def test_a_shipped_job_file_is_found_by_its_name(run):
    assert machines.query(run.output, "runs", "DISTINCT evaluation, status, scan") == [("nightly", "complete", "arrow")]
    assert "Traceback" not in run.printed


def test_losing_an_executor_in_mid_scan_changes_no_count(run):
    executors = [len(list((run.home / name).glob("app-*/*/stderr"))) for name in ("worker1", "worker2")]
    assert sorted(executors) == [1, 2]
    assert machines.stored_counts(run.output) == machines.true_counts(run.predictions)


def test_the_zip_renders_the_report(run, env):
    page = run.home / "report.html"
    command = [SPARK / "bin/spark-submit", "--master", "local[1]", "--conf", "spark.ui.enabled=false"]
    command += ["--py-files", ZIP, ROOT / "jobs/report.py", "--output", run.output, "--name", "nightly", "--html", page]
    with running(command, run.home / "report.log", env=env, cwd=run.home) as driver:
        assert driver.wait(PATIENCE) == 0, (run.home / "report.log").read_text()[-5000:]
    html = page.read_text()
    assert "nightly" in html and "plotly.js v" in html
