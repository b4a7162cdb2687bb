"""Sandboxed runs reach no experiment tracker, and the user's own runs before and after still do.

Each script runs in its own process, because the trackers keep their configuration in module state.
"""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock, call

import pytest

from dpaudit.runtime.sandbox.runner import run_in_sandbox

WANDB_SCRIPT = """
import sys
from pathlib import Path
from dpaudit.runtime.sandbox.runner import run_in_sandbox

user_run = None
if sys.argv[1] == "active":
    import wandb
    user_run = wandb.init(config={"lr": 0.1})

def train():
    import wandb
    if user_run:
        assert wandb.config["lr"] == 0.1
        user_run.log({"synthetic_metric": 1})
        wandb.log({"synthetic_metric": 2})
    run = wandb.init(**{"mode": "offline"} if user_run else {})
    assert run.disabled
    wandb.log({"synthetic_metric": 3})
    wandb.finish()

run_in_sandbox(train)
import wandb
if not user_run:
    wandb.init()
wandb.log({"real_metric": 1})
wandb.finish()
[run_file] = Path("wandb").glob("offline-run-*/*.wandb")
assert b"real_metric" in run_file.read_bytes() and b"synthetic_metric" not in run_file.read_bytes()
"""

MLFLOW_SCRIPT = """
import os, sys
from dpaudit.runtime.sandbox.runner import run_in_sandbox

user_uri = os.environ["MLFLOW_TRACKING_URI"]
if sys.argv[1] == "active":
    import mlflow
    mlflow.set_tracking_uri(user_uri)
    mlflow.set_experiment("real")

def train():
    import mlflow
    if sys.argv[1] == "active":
        mlflow.set_tracking_uri(user_uri)
    with mlflow.start_run():
        mlflow.log_metric("synthetic_metric", 1)
    mlflow.set_experiment("synthetic")

run_in_sandbox(train)
import mlflow
with mlflow.start_run():
    mlflow.log_metric("real_metric", 1)
runs = mlflow.search_runs(search_all_experiments=True, output_format="list")
assert [run.data.metrics for run in runs] == [{"real_metric": 1}]
assert mlflow.get_tracking_uri() == user_uri and mlflow.get_experiment_by_name("synthetic") is None
"""


@pytest.mark.parametrize("state_before", ["not-imported", "active"])
@pytest.mark.parametrize("script", [WANDB_SCRIPT, MLFLOW_SCRIPT], ids=["wandb", "mlflow"])
def test_tracker_records_only_runs_outside_the_sandbox(script, state_before, tmp_path):
    variables = {
        "HOME": str(tmp_path),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri(),
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
        # Otherwise wandb probes cloud metadata services to describe the machine.
        "WANDB_X_DISABLE_MACHINE_INFO": "true",
    }
    process = subprocess.run(
        [sys.executable, "-c", script, state_before],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr


def test_imported_clearml_is_offline_only_during_the_call(monkeypatch):
    task_class = Mock(**{"is_offline.return_value": False, "current_task.return_value": None})
    monkeypatch.setitem(sys.modules, "clearml", SimpleNamespace(Task=task_class))
    assert run_in_sandbox(lambda: list(task_class.set_offline.call_args_list)) == [call(True)]
    assert task_class.set_offline.call_args_list == [call(True), call(False)]
