"""Wall time and peak memory of each command, at its usual size and at ten times that. Use an idle machine.

python benchmarks/commands.py [GROUP ...] [--python OTHER/bin/python]

`headline` runs a real model. The other scenario rows read generated states, or run a tiny model or a mock
server, so they time dpaudit and not the model. --python times another installation, such as an earlier
release, on the same inputs.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import click

FUNCTIONS = """
def one(x, rng): return x + rng.laplace()
def many(x, n, rng): return x + rng.laplace(size=n)
def wide(x, n, rng): return x + rng.normal(0, 30, (n, 1000))
"""
TIMES = (1, 10)


def timed(title: str, command: str | list[str]) -> None:
    """Text is a dpaudit command, and a list is Python's own arguments."""
    arguments = ["-m", "dpaudit", *command.split()] if isinstance(command, str) else command
    start = time.perf_counter()
    with Path("output").open("w") as output:
        process = subprocess.Popen(
            [click.get_current_context().params["python"], *arguments], stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status and "mistake" not in title:
        raise click.ClickException(Path("output").read_text())
    print(f"| {title} | {time.perf_counter() - start:.2f} s | {usage.ru_maxrss / 1e3:,.0f} MB |", flush=True)


def generate(*arguments: object) -> None:
    """In a process of its own, since a child starts with its parent's peak memory."""
    subprocess.run([sys.executable, Path(__file__).with_name("inputs.py"), *map(str, arguments)], check=True)


def quick() -> None:
    timed("`--help`", "--help")
    timed("`list`", "list")
    timed("a mistake in a scenario", "scenario canary_squad --set model.sample=3")
    timed("`store`", "store")


def check() -> None:
    Path("f.py").write_text(FUNCTIONS)
    for samples in (10**6, 10**7):
        timed(f"`check`, {samples:,} single draws", f"check f.py:one --pair 0 1 --samples {samples}")
        timed(f"`check --batched`, {samples:,}", f"check f.py:many --pair 0 1 --samples {samples} --batched")
    call = "import dpaudit, f; dpaudit.assert_private(f.many, [(0, 1)], 1, batched=True)"
    timed("`assert_private`, batched, 1,000,000", ["-c", call])


def wide() -> None:
    Path("f.py").write_text(FUNCTIONS)
    timed("`check`, 200,000 outputs of 1,000", "check f.py:wide --pair 0 1 --samples 200000 --batched")


def logs() -> None:
    run = "logs log.csv --secret user --score e0 --label wrong"
    for rows in (100_000, 1_000_000):
        generate("log", rows)
        timed(f"`logs`, {rows:,} rows of 12 numbers", run)
    generate("log", 100_000, "--text")
    timed("`logs`, 100,000 rows, with a text column", run)


def headline() -> None:
    run = "scenario canary_squad.toml --data builtin"
    timed("the README's audit on `builtin`, from an empty store", f"{run} --mechanism r1smg --out out")
    timed("the same, from the store", f"{run} --mechanism r1smg")
    names = "gaussian", "gram-gaussian", "r1smg", "score-laplace", "score-rr"
    timed("a sweep of six rows, from the store", f"{run} {' '.join(f'--mechanism {name}' for name in names)}")
    timed("`report --out`", "report out/report.json --out page")


def scenario() -> None:
    generate("capture", 1_600, 512)
    timed("`scenario`, 1,600 records, d = 512", "scenario 1600.toml --capture 1600 --mechanism r1smg")


def sized(times: int, **sizes: int) -> str:
    """Options that set each of these keys to so many times its usual value. `__` stands for a dot."""
    return " ".join(f"--set {key.replace('__', '.')}={times * size}" for key, size in sizes.items())


def splits(times: int, *sizes: int) -> str:
    names = (f"data__sizes__{name}" for name in ("calibration", "train", "validation", "test"))
    return "--data builtin " + sized(times, **dict(zip(names, sizes, strict=True)))


def logprobs() -> None:
    generate("models")
    for times in TIMES:
        options = f"--model writer {splits(times, 200, 600, 200, 600)} --out logprobs{times}"
        timed(f"`canary_logprobs.toml`, {times}×", f"scenario canary_logprobs.toml {options}")
    timed("`compare`, 15 rows", "compare logprobs1/report.json logprobs10/report.json")


def answers() -> None:
    generate("models")
    for times in TIMES:
        options = f"--model writer {splits(times, 20, 100, 20, 100)} {sized(times, extract__secrets=100)}"
        timed(f"`canary_answers.toml`, {times}×", f"scenario canary_answers.toml {options}")


def vectors() -> None:
    generate("models")
    for times in TIMES:
        store = sized(times, vector__passages=600, vector__questions=1000)
        options = f"--model embedder {splits(times, 200, 400, 200, 800)} {store}"
        timed(f"`canary_vectors.toml`, {times}×", f"scenario canary_vectors.toml {options}")


def endpoint() -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import servers

    blind = "--set attack.threats=['blind'] --release top-logprobs --mechanism none --model mock"
    with servers.mock() as server:
        for times in TIMES:
            options = f"--endpoint {server.url} {blind} {splits(times, 200, 600, 200, 600)}"
            timed(f"`--endpoint`, {1_600 * times:,} prompts", f"scenario canary_logprobs.toml {options}")
            server.seen.clear()


def training() -> None:
    loop = (Path(__file__).parents[1] / "examples/opacus_loop.py").read_text()
    for times in TIMES:
        records, name = 256 * times, f"loop{times}.py"
        Path(name).write_text(
            loop.replace("poisson_sampling=False", "poisson_sampling=True").replace("256", str(records))
        )
        steps = f"--noise-multiplier 1 --sample-rate {16 / records}"
        timed(
            f"`training`, the steps of a correct loop, {records:,} records", f"training {name}:train {steps}"
        )
        timed(f"`training --epsilon`, {records:,} records", f"training {name}:train --epsilon 8")


def large() -> None:
    generate("capture", 20_000, 4096)
    timed("`scenario`, 20,000 records, d = 4,096", "scenario 20000.toml --capture 20000 --mechanism r1smg")


GROUPS = {
    group.__name__: group
    for group in (
        quick,
        check,
        wide,
        logs,
        headline,
        scenario,
        large,
        logprobs,
        answers,
        vectors,
        endpoint,
        training,
    )
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--python", default=sys.executable)
def main(names: tuple[str, ...], python: str) -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in names or GROUPS:
            os.environ["DPAUDIT_CACHE"] = str(Path(folder, f"store-{name}"))
            GROUPS[name]()


if __name__ == "__main__":
    main()
