"""Times capture beside transformers' own ways, on the same prompts, threads and number type.

python benchmarks/capture.py --data dev-v2.0.json
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import generating
import numpy as np
import torch

from dpaudit.scenarios.capture import kernels, loading, paths
from dpaudit.scenarios.capture.model import LanguageModel
from dpaudit.scenarios.capture.request import Request, Served, replaying
from dpaudit.scenarios.capture.service import Capture
from dpaudit.targets.scenario import job

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CANDIDATES = 20
CASES: dict[str, dict[str, Any]] = {
    "usual": {},
    "short passages": {},
    "long passages": {},
    "64 new tokens": {"max_new_tokens": 64},
    "K = 20": {"samples": 20},
}


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    start = clock()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return clock() - start


def spread(items: Sequence[Any], count: int) -> list[Any]:
    """The middle item of each of `count` equal stretches."""
    return [items[int(i)] for i in (np.arange(count) + 0.5) * len(items) / count]


@dataclass
class Bench:
    """Two copies of one model: ours, and one that is as transformers loads it."""

    ours: LanguageModel
    theirs: LanguageModel
    clock: Callable[[], float]

    def capture(self, requests: list[Request]) -> tuple[float, int, Capture]:
        """Seconds and the linear layers' operations, store included. The self-check, once a run, is not."""
        work = self.ours.vocabulary.encode(requests)
        paths.choose(self.ours, work[0], max((item.ids for item in work), key=len))
        with tempfile.TemporaryDirectory() as store, counting(self.ours.network) as operations:
            service = Capture(self.ours.settings, Path(store))
            vars(service.backend)["model"] = self.ours
            taken = seconds(lambda: service.fill(requests, ""), self.clock)
            for request in requests:
                service[request]
            service.unload()
        return taken, sum(operations), service

    def baseline(self, way: Callable[..., object], requests: list[Request], *more: Any) -> float:
        prompts = [item.ids for item in self.theirs.vocabulary.encode(requests)]
        torch.manual_seed(0)
        with torch.inference_mode():
            return seconds(lambda: way(self.theirs, prompts, *more), self.clock)

    def samples(self, case: str, by_length: list[Request], prompts: int, baseline_prompts: int) -> str:
        quarter = len(by_length) // 4
        pool = {"short passages": by_length[:quarter], "long passages": by_length[-quarter:]}.get(
            case, by_length
        )
        usual = self.ours.settings
        self.ours.settings = self.theirs.settings = usual.model_copy(update=CASES[case])
        taken, operations, _ = self.capture(spread(pool, prompts))
        inside, expert = (
            self.baseline(way, spread(pool, baseline_prompts)) / baseline_prompts / (taken / prompts)
            for way in (generating.as_inside, generating.as_an_expert)
        )
        self.ours.settings = self.theirs.settings = usual
        return (
            f"{taken / prompts:.3f} s a prompt; {inside:.1f}× INSIDE's way, {expert:.1f}× an expert's; "
            f"{operations / taken / self.multiply_rate():.0%} of the machine's rate"
        )

    def logprobs(self, requests: list[Request]) -> str:
        taken = self.capture([replace(request, groups=0) for request in requests])[0]
        ratio = self.baseline(generating.served_answers, requests) / taken
        return f"{taken / len(requests):.3f} s a prompt; {ratio:.2f}× batched generate"

    def replay(self, candidates: list[Request], answers: list[Served]) -> Iterator[str]:
        """Plain passes cost the same for each answer, so they are timed on the first."""
        plain = self.baseline(generating.replays, candidates, answers[0].ids)
        for count in (1, len(answers)):
            taken = self.capture([replaying(c.prompt, a) for a in answers[:count] for c in candidates])[0]
            yield f"{count} answer(s): {taken:.2f} s; {count * plain / taken:.1f}× plain batched passes"

    def multiply_rate(self) -> float:
        """The machine's float32 operations a second, on the faster of torch's two kernels."""
        x, layers = torch.randn(1024, 2048), torch.nn.Sequential(torch.nn.Linear(2048, 2048))
        times = []
        with torch.inference_mode():
            for _ in range(2):
                times += [seconds(lambda: layers(x), self.clock) for _ in range(4)]
                kernels.speed_up(layers)
        return 2 * 1024 * 2048**2 / min(times)


@contextmanager
def counting(network: torch.nn.Module) -> Iterator[list[int]]:
    """The operations of each call to a linear layer."""
    operations: list[int] = []
    hooks = [
        layer.register_forward_hook(lambda _, x, y: operations.append(2 * x[0].shape[-1] * y.numel()))
        for layer in network.modules()
        if hasattr(layer, "out_features")
    ]
    yield operations
    for hook in hooks:
        hook.remove()


@click.command()
@click.option("--data", default="rajpurkar/squad_v2", help="SQuAD, as a hub id or a file.")
@click.option("--model", default=MODEL)
@click.option("--case", "cases", multiple=True, type=click.Choice([*CASES, "logprobs", "replay"]))
@click.option("--prompts", default=48, help="How many we capture in a case.")
@click.option("--baseline-prompts", default=3, help="How many `generate` samples, spread evenly by length.")
@click.option("--cpu-time", is_flag=True, help="Count processor time, for one thread on a busy machine.")
def main(
    data: str, model: str, cases: tuple[str, ...], prompts: int, baseline_prompts: int, cpu_time: bool
) -> None:
    prepared = job.prepare("canary_squad", model=model, data=data, seed=7)
    plan = prepared.plan()
    records = sorted(plan.records, key=lambda record: len(record.request.prompt.text()))
    by_length = [record.request for record in records]
    settings = Capture(prepared.scenario.model).settings
    ours, theirs = loading.load(settings), loading.load(settings)
    ours.place()
    theirs.network.to(ours.network.device).generate(theirs.tensor([[1, 2]]), max_new_tokens=2)
    bench = Bench(ours, theirs, time.process_time if cpu_time else time.perf_counter)
    print(f"{model}, {torch.get_num_threads()} thread(s), {bench.multiply_rate() / 1e9:.0f} GFLOP/s")
    cases = cases or (*CASES, "logprobs", "replay")
    for case in (case for case in cases if case in CASES):
        print(f"{case}: {bench.samples(case, by_length, prompts, baseline_prompts)}", flush=True)
    middle = len(records) // 2
    if "logprobs" in cases:
        # Neighbours by length, so that `generate` wastes little on padding.
        print(f"log-probabilities: {bench.logprobs(by_length[middle : middle + prompts])}", flush=True)
    if "replay" in cases:
        others = [replace(request, groups=0) for request in by_length[middle : middle + 4]]
        service = bench.capture(others)[2]
        answers = [service[request].served for request in others]
        for position in ("prefix", "suffix"):
            release = job.prepare("canary_squad", settings={"canary.position": position}).lead
            planted = (release.prompt(records[middle].question, s) for s in plan.secrets[:CANDIDATES])
            for line in bench.replay([Request(prompt, 0) for prompt in planted], answers):
                print(f"replay, canary as {position}, {line}", flush=True)


if __name__ == "__main__":
    main()
