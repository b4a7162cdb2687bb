"""Adversarial privacy audits of what LLM systems let out. Each name is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpaudit.api import audit_logs as audit_logs
    from dpaudit.api import run as run
    from dpaudit.contract import verify_attacker as verify_attacker
    from dpaudit.contract import verify_mechanism as verify_mechanism
    from dpaudit.contract import verify_release as verify_release
    from dpaudit.core.attacker import Attacker as Attacker
    from dpaudit.core.attacker import Examples as Examples
    from dpaudit.core.attacker import Task as Task
    from dpaudit.core.attacker import attacker as attacker
    from dpaudit.core.claim import Claim as Claim
    from dpaudit.core.correctness import correctness as correctness
    from dpaudit.core.errors import DpauditError as DpauditError
    from dpaudit.core.errors import InputError as InputError
    from dpaudit.core.errors import RunError as RunError
    from dpaudit.core.mechanism import Calibration as Calibration
    from dpaudit.core.mechanism import Mechanism as Mechanism
    from dpaudit.core.mechanism import mechanism as mechanism
    from dpaudit.core.neighbours import AnyTwo as AnyTwo
    from dpaudit.core.neighbours import PerDistance as PerDistance
    from dpaudit.core.neighbours import Within as Within
    from dpaudit.core.search import Oracle as Oracle
    from dpaudit.core.search import Search as Search
    from dpaudit.core.search import search as search
    from dpaudit.core.types import Question as Question
    from dpaudit.report.schema import Report as Report
    from dpaudit.runtime.hub_timeouts import limit_hub_timeouts as limit_hub_timeouts
    from dpaudit.scenarios.releases.base import release as release
    from dpaudit.scenarios.releases.output import Output as Output
    from dpaudit.stats.bounds import epsilon_lower_bound as epsilon_lower_bound
    from dpaudit.stats.one_run import one_run_lower_bound as one_run_lower_bound
    from dpaudit.targets.functions.checking import Check as Check
    from dpaudit.targets.functions.checking import assert_private as assert_private
    from dpaudit.targets.functions.checking import check as check
    from dpaudit.targets.training.checking import TrainingCheck as TrainingCheck
    from dpaudit.targets.training.checking import check_training as check_training

_EXPORTS = {
    "api": ["audit_logs", "run"],
    "contract": ["verify_attacker", "verify_mechanism", "verify_release"],
    "core.attacker": ["Attacker", "Examples", "Task", "attacker"],
    "core.claim": ["Claim"],
    "core.correctness": ["correctness"],
    "core.errors": ["DpauditError", "InputError", "RunError"],
    "core.mechanism": ["Calibration", "Mechanism", "mechanism"],
    "core.neighbours": ["AnyTwo", "PerDistance", "Within"],
    "core.search": ["Oracle", "Search", "search"],
    "core.types": ["Question"],
    "targets.functions.checking": ["Check", "assert_private", "check"],
    "report.schema": ["Report"],
    "runtime.hub_timeouts": ["limit_hub_timeouts"],
    "scenarios.releases.base": ["release"],
    "scenarios.releases.output": ["Output"],
    "targets.training.checking": ["TrainingCheck", "check_training"],
    "stats.one_run": ["one_run_lower_bound"],
    "stats.bounds": ["epsilon_lower_bound"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dpaudit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dpaudit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
