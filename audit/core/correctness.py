"""The contract for judging an answer."""

from collections.abc import Callable

from dpaudit.core.registry import Registry
from dpaudit.core.types import Question

Judge = Callable[[str, Question], float | None]
"""Rates an answer to a question from 0 (wrong) to 1 (right), or gives None when it can't tell."""


def correctness(name: str) -> Callable[[Judge], Judge]:
    """Register a function of an answer and its `Question` for a scenario's `utility.correctness`."""

    def register(judge: Judge) -> Judge:
        JUDGES.add(name, judge, judge)
        return judge

    return register


JUDGES: Registry[Judge] = Registry("correctness", "dpaudit.correctness", correctness)
