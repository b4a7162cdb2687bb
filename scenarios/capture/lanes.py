"""On a CPU, decodes the two halves of a batch side by side, each on half of torch's threads.

Only large products gain fully from more threads. With two lanes, one lane's small operations and its
Python run during the other's products, and no thread waits for another between operations.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

import torch

from dpaudit.scenarios.capture.model import LanguageModel
from dpaudit.scenarios.capture.request import Work

# Each lane reads all the weights at each step, which fewer prompts would not repay.
_MIN_PROMPTS = 8


def run[Result](
    decode: Callable[[LanguageModel, Sequence[Work]], list[Result]],
    model: LanguageModel,
    work: Sequence[Work],
) -> list[Result]:
    """`decode(model, work)`, which gives a result for each item."""
    threads, lanes = torch.get_num_threads(), _lanes(work)
    if threads % 2 or not any(lanes) or not model.has_twin:
        return decode(model, work)
    own, other = ([item for item, lane in zip(work, lanes, strict=True) if lane == n] for n in (0, 1))
    twin, abandoned = model.twin(), threading.Event()
    for stack in twin.stacks:
        stack.register_forward_pre_hook(lambda *_: _stop_if(abandoned))

    def on_half(copy: LanguageModel, half: Sequence[Work]) -> list[Result]:
        torch.set_num_threads(threads // 2)
        return decode(copy, half)

    try:
        with ThreadPoolExecutor(1) as pool:
            try:
                second = pool.submit(on_half, twin, other)
                halves = iter(on_half(model, own)), iter(second.result())
            finally:
                abandoned.set()
    finally:
        torch.set_num_threads(threads)
    return [next(halves[lane]) for lane in lanes]


def _lanes(work: Sequence[Work]) -> list[int]:
    """0 or 1 for each item. It follows their order and not their text, so it says nothing of a canary.

    Prompts alternate, which evens out their lengths. Replays that begin alike are neighbours, and stay so.
    """
    places = {ids: place for place, ids in enumerate(dict.fromkeys(tuple(item.ids) for item in work))}
    if len(places) < _MIN_PROMPTS:
        return [0] * len(work)
    if work[0].request.script:
        return [2 * places[tuple(item.ids)] // len(places) for item in work]
    return [places[tuple(item.ids)] % 2 for item in work]


def _stop_if(abandoned: threading.Event) -> None:
    """An error in the first lane, or Ctrl-C, must not wait for the second lane's whole half."""
    if abandoned.is_set():
        raise CancelledError
