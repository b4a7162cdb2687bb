"""`dpaudit.check` on the 20-mechanism benchmark, beside DP-Sniper's published bounds.

python benchmarks/blackbox.py [ROW ...] [--seed 1 --seed 2 ...] [--samples 60000000]
"""

import itertools
import statistics
import time
from functools import partial

import click
from twenty import ROWS

import dpaudit
from dpaudit.core.forking import spread


def bound(samples: int, job: tuple[str, int]) -> tuple[float, float]:
    """For a row and a seed, the bound and the processor's seconds."""
    (name, seed), start = job, time.process_time()
    function, pairs = ROWS[name].function, ROWS[name].pairs()
    found = dpaudit.check(function, pairs, samples=samples, confidence=0.9, seed=seed, batched=True)
    return found.epsilon_lower_bound, time.process_time() - start


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--samples", default=60_000_000, show_default=True, help="Draws a row, the search included.")
@click.option("--seed", "seeds", multiple=True, default=range(501, 506), type=int, help="Repeat for several.")
def main(names: tuple[str, ...], samples: int, seeds: tuple[int, ...]) -> None:
    ratios, names = {}, names or tuple(ROWS)
    print("| Mechanism | Median | Worst | DP-Sniper | Median's ratio | Worst's ratio | CPU seconds |")
    print("|---|---|---|---|---|---|---|")
    results = spread(partial(bound, samples), list(itertools.product(names, seeds)))
    for name in names:
        bounds, seconds = zip(*itertools.islice(results, len(seeds)), strict=True)
        median, worst, theirs = statistics.median(bounds), min(bounds), ROWS[name].sniper
        ratios[name] = median / theirs
        figures = f"{median:.4f} | {worst:.4f} | {theirs} | {ratios[name]:.3f} | {worst / theirs:.3f}"
        print(f"| {name} | {figures} | {statistics.median(seconds):.1f} |", flush=True)
    results.close()
    doubled = [ratio >= 2 for name, ratio in ratios.items() if ROWS[name].doubled]
    print(
        f"\nAt least 99% of DP-Sniper: {sum(r >= 0.99 for r in ratios.values())} of {len(ratios)} (goal: all)"
    )
    print(f"At least twice it, where that is the goal: {sum(doubled)} of {len(doubled)}")


if __name__ == "__main__":
    main()
