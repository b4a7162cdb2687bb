"""Keeps sandboxed runs out of experiment trackers. Those that only write files need no handling here.

Environment variables configure a tracker that is imported during the call. One that was imported earlier may
have read its configuration already, or have an active run, and is switched through its API.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

_WANDB_RUN_METHODS = ("alert", "finish", "log", "log_artifact", "log_model", "save", "watch")


@contextmanager
def disable_trackers(output_directory: Path) -> Iterator[None]:
    """Disable Weights & Biases and Comet, and point MLflow and ClearML at `output_directory`."""
    mlflow_uri = (output_directory / "mlruns").as_uri()
    variables = {
        "CLEARML_CACHE_DIR": str(output_directory / "clearml"),
        "COMET_AUTO_LOG_DISABLE": "1",
        "COMET_START_ONLINE": "0",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_TRACKING_URI": mlflow_uri,
        "WANDB_MODE": "disabled",
    }
    with (
        mock.patch.dict(os.environ, variables),
        _disable_wandb(),
        _redirect_mlflow(mlflow_uri),
        _switch_clearml_offline(),
    ):
        yield


@contextmanager
def _disable_wandb() -> Iterator[None]:
    """Give the call a disabled session of its own, and keep the user's session and active run unchanged."""
    wandb: Any = sys.modules.get("wandb")
    with ExitStack() as stack:
        if hasattr(wandb, "init"):
            init, active_run = wandb.init, wandb.run

            def init_disabled_run(*arguments: Any, **keywords: Any) -> Any:
                return init(*arguments, **keywords | {"mode": "disabled"})

            # `init` and `finish` rebind `wandb.run`, `wandb.log` and others, which this also restores.
            stack.callback(vars(wandb).update, dict(vars(wandb)))
            wandb.init = init_disabled_run
            stack.enter_context(mock.patch("wandb.sdk.wandb_setup._singleton", None))
            if active_run is not None:
                disabled_run = init_disabled_run(config=active_run.config.as_dict())
                for name in _WANDB_RUN_METHODS:
                    stack.enter_context(mock.patch.object(active_run, name, getattr(disabled_run, name)))
        else:
            stack.callback(_reset_wandb_session)
        yield


def _reset_wandb_session() -> None:
    """wandb reads `WANDB_MODE` once for each session, so later runs would stay disabled."""
    wandb: Any = sys.modules.get("wandb")
    if hasattr(wandb, "init"):
        wandb.finish()
        wandb.teardown()


@contextmanager
def _redirect_mlflow(tracking_uri: str) -> Iterator[None]:
    """Use the store at `tracking_uri`, in which the user's experiment and run identifiers do not exist."""
    for name in ("MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID"):
        os.environ.pop(name, None)
    with ExitStack() as stack:
        if "mlflow" in sys.modules:
            for target, value in {
                "mlflow.set_tracking_uri": lambda uri: None,
                "mlflow.tracking._tracking_service.utils._tracking_uri": tracking_uri,
                "mlflow.tracking.fluent._active_experiment_id": None,
            }.items():
                stack.enter_context(mock.patch(target, value))
        else:
            stack.callback(_reset_mlflow_experiment)
        yield


def _reset_mlflow_experiment() -> None:
    """The identifier of an experiment in the deleted store would break later runs."""
    fluent_api: Any = sys.modules.get("mlflow.tracking.fluent")
    if fluent_api:
        fluent_api._active_experiment_id = None


@contextmanager
def _switch_clearml_offline() -> Iterator[None]:
    """ClearML reads its mode on import. It cannot change mode while a task is open, so one is left online."""
    task_class = _get_clearml_task_class()
    if task_class is None:
        keeps_mode = os.environ.get("CLEARML_OFFLINE_MODE", "").lower() in ("1", "true")
    else:
        keeps_mode = task_class.is_offline() or task_class.current_task() is not None
    if keeps_mode:
        yield
        return
    os.environ["CLEARML_OFFLINE_MODE"] = "1"
    if task_class is not None:
        task_class.set_offline(True)
    try:
        yield
    finally:
        if (task_class := _get_clearml_task_class()) is not None:
            if (task := task_class.current_task()) is not None:
                task.close()
            # The mode is switched before the reconnection, whose failure must not discard the result.
            with suppress(Exception):
                task_class.set_offline(False)


def _get_clearml_task_class() -> Any:
    return getattr(sys.modules.get("clearml"), "Task", None)
