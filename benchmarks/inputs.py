"""Writes generated inputs for commands.py into the current folder."""

import itertools
import sys
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.csv
import tomli_w

from dpaudit.core.progress import SILENT
from dpaudit.scenarios import plan
from dpaudit.scenarios.capture.request import Generation
from dpaudit.scenarios.capture.store import Store
from dpaudit.targets.scenario import job

TESTS = Path(__file__).parents[1] / "tests"


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("rows", type=int)
@click.option("--text", is_flag=True, help="Add a column of short, distinct lines.")
def log(rows: int, text: bool) -> None:
    """log.csv: 50 users, a label and 10 eigenvalues, one of which leaks a little."""
    rng = np.random.default_rng(0)
    user, wrong, values = rng.integers(50, size=rows), rng.integers(2, size=rows), rng.normal(size=(10, rows))
    values[0] += wrong
    values[1] += user / 50
    columns = {"user": user, "wrong": wrong} | {f"e{i}": column.round(6) for i, column in enumerate(values)}
    if text:
        numbers = rng.integers(10**9, size=rows)
        columns["line"] = np.array(
            [f"request {n} answered by worker {n % 17} in region {n % 5}" for n in numbers]
        )
    pyarrow.csv.write_csv(pa.table(columns), "log.csv")


@main.command()
@click.argument("records", type=int)
@click.argument("width", type=int)
def capture(records: int, width: int) -> None:
    """RECORDS.toml, and the folder RECORDS with 10 distinct random states for each record."""
    shares = {"calibration": 1, "train": 3, "validation": 1, "test": 3}
    table = {"data": {"sizes": {name: records * share // 8 for name, share in shares.items()}}}
    Path(f"{records}.toml").write_text(tomli_w.dumps(table | {"model": {"dtype": "float32"}}))
    prepared, rng = job.prepare(f"{records}.toml"), np.random.default_rng(0)
    scenario = prepared.scenario
    store = Store(Path(str(records)), scenario.model.sampling(), scenario.model.name, "generated")

    def generation(record: plan.Record) -> Generation:
        spread = rng.uniform(0.1, 1)
        answer = record.question.answers[0] if rng.random() > spread else "wrong"
        states = spread * rng.standard_normal((10, width), dtype=np.float32)
        return Generation(states, np.arange(10)[None], (answer,) * 10, answer)

    made = ((record.request.key, generation(record)) for record in prepared.plan(SILENT).records)
    while shard := dict(itertools.islice(made, 100)):
        store.add(shard)


@main.command()
def models() -> None:
    """The folders `writer` and `embedder`: the tests' tiny models, with random weights."""
    sys.path.append(str(TESTS))
    import embedders
    import tiny

    tiny.save(Path("writer"), stops=range(1, 259, 6), max_position_embeddings=1024)
    embedders.save(Path("embedder"))


if __name__ == "__main__":
    main()
