"""`dpaudit logs`."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from sklearn.metrics import roc_auc_score

import dpaudit
from dpaudit import InputError

USERS = np.array(["007", "7", "NA", "Zoë"])


def columns(size=400):
    rng, user = np.random.default_rng(0), np.arange(size) % 4
    wrong = rng.integers(2, size=size)
    return {
        "user": USERS[user].tolist(),
        "latency": (user + rng.normal(0, 0.3, size)).round(4).tolist(),
        "score": (2 * wrong + rng.standard_normal(size)).round(4).tolist(),
        "wrong": wrong.tolist(),
    }


def text(table, separator=",", spell=str):
    rows = [table, *zip(*table.values(), strict=True)]
    return "".join(separator.join(map(spell, row)) + "\n" for row in rows)


def audit(content, name="log.csv", **options):
    content = text(content) if isinstance(content, dict) else content
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return dpaudit.audit_logs(name, "user", **{"attacker": "logistic"} | options)


def test_a_leak_is_found_and_its_column_named():
    table = columns()
    report = audit(table, score="score", label="wrong", attacker=[])
    [result] = report.results
    assert report.data.canaries == 4 and result.leaking_columns == ["latency"]
    assert result.leakage["blind"].top1 > 0.8 and result.epsilon_lower_bound > 1.5
    assert result.utility.auroc == pytest.approx(roc_auc_score(table["wrong"], table["score"]))


def parquet(table):
    pyarrow.parquet.write_table(pa.table(table), buffer := pa.BufferOutputStream())
    return buffer.getvalue().to_pybytes()


SPELLINGS = {
    "tabs.tsv": lambda t: text(t, "\t"),
    "german.csv": lambda t: text(t, ";", lambda cell: str(cell).replace(".", ",")),
    "excel.csv": lambda t: text(t).replace("\n", "\r\n").encode("utf-8-sig"),
    "titled.csv": lambda t: "Monitor export,,,\n\n" + text(t).replace("user,", " USER ,") + ",,,\n",
    "brackets.csv": lambda t: text(t | {"score": [s if s >= 0 else f"({-s})" for s in t["score"]]}),
    "words.csv": lambda t: text(t | {"wrong": ["TRUE" if w else "false" for w in t["wrong"]]}),
    "lines.jsonl": lambda t: "\n".join(json.dumps(row) for row in pa.table(t).to_pylist()),
    "table.parquet": parquet,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_result(name):
    options = {"score": "score", "label": "wrong"}
    assert audit(SPELLINGS[name](columns()), name, **options).results == audit(columns(), **options).results


def test_vectors_as_lists_or_as_text():
    table = columns()
    table = {
        "user": table["user"],
        "z": [list(pair) for pair in zip(table["score"], table["latency"], strict=True)],
    }
    listed = audit(parquet(table), "log.parquet").results
    assert listed[0].leaking_columns == ["z"] and listed == audit(text(table, "\t"), "log.tsv").results


def test_a_claim_is_judged_only_on_its_own_columns(cli):
    whole, covered = audit(columns(), epsilon=1, covers="score").results
    assert whole.leaks and (whole.verdict, covered.verdict) == ("no claim", "not refuted")
    assert audit(columns(), epsilon=1, covers="latency").results[1].verdict == "refuted"
    command = ["logs", "log.csv", "--secret", "user", "--attacker", "logistic", "--epsilon", 1]
    assert "--covers" in cli(*command, status=2).stderr
    cli(*command, "--covers", "score", "--fail-on", "refuted")
    cli(*command, "--covers", "score", "--fail-on", "leak", status=1)


def test_unbalanced_secrets_neither_fake_a_leak_nor_hide_one():
    rng, user = np.random.default_rng(0), np.r_[np.zeros(5000, int), np.ones(100, int), 2, 3]
    noise = rng.standard_normal(len(user))
    assert not audit({"user": user, "x": noise}, confidence=0.999).results[0].leaks
    assert audit({"user": user, "x": noise + 2 * user}, confidence=0.999).results[0].leaks


def test_a_defence_is_tried_on_the_scores():
    report = audit(columns(2000), score="score", label="wrong", mechanism="score-rr", epsilon=[0.5, 5])
    _, weak, strong = report.results
    assert (weak.viable, strong.viable, report.recommendation) == (False, True, 2)
    assert strong.epsilon_lower_bound > 4.5


def test_a_plugin_attacker_plays_in_the_game_of_a_defence():
    Path("broken.py").write_text(
        "import dpaudit\n"
        "@dpaudit.attacker('two-only')\n"
        "class TwoOnly(dpaudit.Attacker):\n"
        "    def fit(self, task, rng):\n"
        "        self.classes = task.classes\n"
        "        assert task.classes != 2\n"
        "    def scores(self, features):\n"
        "        return features[:, :1].repeat(self.classes, 1)\n"
    )
    options = {"score": "score", "mechanism": "score-rr", "epsilon": 1, "settings": {"game.draws": 2000}}
    logged, defended = audit(columns(), plugin="broken.py", attacker=[], **options).results
    assert (logged.failed_attackers, defended.failed_attackers) == ([], ["two-only"])


def store(size=600, width=16):
    rng, user = np.random.default_rng(0), np.arange(size) % 4
    vectors = rng.normal(size=(4, width))[user] + rng.normal(size=(size, width))
    return USERS[user], vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("as_list", [True, False])
def test_defences_on_a_vector_store_cost_neighbour_recall(as_list):
    user, vectors = store()
    cells = {"embedding": vectors.tolist()} if as_list else {f"z{j}": z for j, z in enumerate(vectors.T)}
    settings = {"mechanism.sigma": 0.01, "mechanism.bits": 1, "game.draws": 4000}
    options = {
        "mechanism": ["noise", "quantize", "gaussian"],
        "epsilon": 1,
        "delta": 1e-5,
        "attacker": "logistic",
    }
    logged, noise, bits, gaussian = dpaudit.audit_logs(
        {"user": user} | cells, "user", settings=settings, **options
    ).results
    recall = [row.utility.recall for row in (logged, noise, bits, gaussian)]
    assert (
        recall[0] == 1
        and recall[1] > 0.9 > recall[2] > 0.2 > recall[3]
        and noise.utility.recall_of == "neighbours"
    )
    assert noise.leaks and bits.leaks and (gaussian.verdict, gaussian.viable) == ("not refuted", False)


def row(table, **options):
    return dpaudit.audit_logs(table, "user", **{"attacker": "logistic"} | options).results[0]


def kinds(result):
    return {remark.kind for remark in (*result.findings, *result.doubts)}


def named(numbers):
    return [f"user{number}@example.com" for number in numbers]


IDENTIFIERS = {
    "long integers": lambda user, rng: 1234567890123456700 + user,
    "three addresses each": lambda user, rng: [
        f"10.0.0.{n}" for n in rng.permutation(30)[3 * user + rng.integers(3, size=len(user))]
    ],
    "the raw value at times": lambda user, rng: np.where(
        rng.random(len(user)) < 0.3, rng.random(10)[user], rng.random(len(user))
    ),
    "an hour": lambda user, rng: (
        1_700_006_400
        + 86_400 * rng.integers(300, size=len(user))
        + 7200 * user
        + rng.integers(7200, size=len(user))
    ),
    "a period": lambda user, rng: (
        np.datetime64("2024-01-01T00:00")
        + (50_000 * user + rng.integers(50_000, size=len(user))).astype("timedelta64[m]")
    ),
    "how a blank is spelt": lambda user, rng: np.where(
        rng.random(len(user)) < 0.5, np.where(user < 5, "NA", ""), "1.5"
    ),
}


@pytest.mark.parametrize("kind", IDENTIFIERS)
@pytest.mark.parametrize("by_user", [False, True])
def test_identifiers_and_habits_leak(kind, by_user):
    rng = np.random.default_rng(0)
    user = np.sort(rng.integers(10, size=1500)) if by_user else rng.integers(10, size=1500)
    cells = np.asarray(IDENTIFIERS[kind](user, rng))
    result = row(
        {"user": named(user), "x": cells.astype(str), "latency": rng.normal(size=1500), "version": [3] * 1500}
    )
    assert result.leak == "leaks" and result.leaking_columns[0].startswith("x") and result.bound_source
    assert "version" not in result.leaking_columns


def test_the_field_is_named_and_no_key_from_a_cell_reaches_the_report():
    rng, user = np.random.default_rng(0), np.arange(400) % 4
    meta = [json.dumps({"team": f"t{n}", "id": rng.random(), "seen": {named([n])[0]: 1}}) for n in user]
    report = dpaudit.audit_logs({"user": named(user), "meta": meta}, "user", attacker="logistic", out="out")
    findings = {finding.kind: finding.text for finding in report.results[0].findings}
    assert (
        "meta.team" in findings["field"]
        and "meta.id" not in findings["field"]
        and "100%" in findings["holds the secret"]
    )
    assert not any("example.com" in file.read_text() for file in Path("out").glob("report.*"))


def test_a_secret_that_occurs_once_is_found_where_a_column_holds_it():
    user = named(range(60))
    result = row({"user": user, "line": [f"login by {name.upper()}" for name in user]})
    assert (result.leak, result.leaking_columns) == ("leaks", ["line"])


def test_a_bit_that_often_equals_the_secret_is_not_said_to_hold_it():
    rng, user = np.random.default_rng(0), np.arange(1000) % 2
    result = row({"user": user, "y": user ^ (rng.random(1000) < 0.27)})
    assert result.leaks and "holds the secret" not in kinds(result)
    accidents = np.where(np.arange(1000) < 12, user, rng.laplace(user))
    assert "holds the secret" not in kinds(row({"user": user, "y": accidents}))


def test_one_rare_secret_is_singled_out():
    rng, user = np.random.default_rng(0), np.r_[np.arange(4000) % 2, [2] * 12]
    result = row({"user": user, "y": rng.normal(10 * (user == 2))})
    assert (
        result.leak == "leaks" and "singled out" in kinds(result) and not result.leakage["blind"].above_chance
    )


def test_users_beyond_the_commonest_are_audited():
    rng, user = np.random.default_rng(0), np.r_[np.arange(220).repeat(8), np.arange(220, 320).repeat(4)]
    user = rng.permutation(user)
    device = [f"d{n * 7919 % 1000}" if n >= 220 else "shared" for n in user]
    assert row({"user": named(user), "device": device}, attacker="discriminant").leak == "leaks"


def test_a_blank_is_a_secret_and_an_amount_is_binned():
    rng = np.random.default_rng(0)
    salary = rng.lognormal(11, 0.4, 900).round()
    assert row({"user": salary, "y": rng.normal(np.log(salary), 0.3)}).leak == "leaks"
    assert row({"user": salary, "y": rng.normal(size=900)}).leak == "no leak found"
    illness = rng.choice(["", "", "", "flu", "gout"], 900)
    assert row({"user": illness, "clinic": illness != ""}).leak == "leaks"


def test_every_column_is_attacked():
    rng, user = np.random.default_rng(0), np.arange(300) % 2
    noise = {a + b: rng.normal(size=300) for a in "abcdefg" for b in "abcdefghij"}
    assert row({"user": user} | noise | {"last": rng.normal(3 * user)}).leaking_columns == ["last"]


def test_columns_that_leak_only_together_are_said_to():
    a, b = np.random.default_rng(0).integers(2, size=(2, 600))
    result = row({"user": a ^ b, "a": np.array(["on", "off"])[a], "b": b}, attacker="boosted")
    assert result.leak == "leaks" and not result.leaking_columns and "together" in kinds(result)


def test_constants_never_leak():
    table = {"user": np.arange(900) % 3, "version": [1] * 900, "region": ["eu"] * 900}
    assert {row(table, seed=seed, confidence=0.5).leak for seed in range(10)} == {"no leak found"}


def test_retries_are_inconclusive_until_an_option_settles_them():
    rng = np.random.default_rng(0)
    request = rng.permutation(np.arange(800).repeat(3))
    table = {
        "user": rng.integers(2, size=800)[request],
        "request": request,
        "y": rng.normal(size=800)[request],
    }
    unsettled = row(table, features="y", epsilon=1)
    assert (unsettled.leak, unsettled.verdict, unsettled.epsilon_lower_bound) == (
        "inconclusive",
        "inconclusive",
        0,
    )
    assert "--group" in unsettled.doubts[0].text and "--separate-rows" in unsettled.doubts[0].text
    assert row(table, features="y", epsilon=1, group="request").verdict == "not refuted"
    assert row(table, features="y", epsilon=1, separate_rows=True).verdict == "refuted"


def test_a_retry_is_noticed_inside_a_cell():
    rng = np.random.default_rng(0)
    request = rng.permutation(np.arange(400).repeat(3))
    lines = [f"line {n} score {y:.6f}" for n, y in enumerate(rng.normal(size=400)[request])]
    assert row({"user": rng.integers(2, size=400)[request], "line": lines}).leak == "inconclusive"


@pytest.mark.parametrize("shuffled", [False, True])
def test_drift_is_no_leak_but_hides_none(shuffled):
    rng, at = np.random.default_rng(0), np.arange(2000)
    user, order = rng.integers(10, size=100).repeat(20), rng.permutation(2000) if shuffled else at
    table = {
        "user": user,
        "at": 1_700_000_000 + 60 * at,
        "y": at / 40 + rng.laplace(size=2000),
        "z": rng.normal(user),
    }
    table = {name: cells[order] for name, cells in table.items()}
    assert row(table, features="y", epsilon=0.1).verdict == "inconclusive"
    assert (row(table).leak, row(table).leaking_columns) == ("leaks", ["z"])


def test_overlapping_sessions_do_not_make_the_clock_leak():
    rng = np.random.default_rng(0)
    session = np.sort(rng.integers(150, size=2000))
    user = rng.integers(10, size=150)[session[np.argsort(session + rng.normal(0, 3, 2000))]]
    assert row({"user": user, "at": 1_700_000_000 + 60 * np.arange(2000)}).leak == "inconclusive"


def test_a_claim_that_stands_only_for_want_of_rows_is_inconclusive():
    rng, user = np.random.default_rng(0), np.arange(4000) % 2
    noise, raw = rng.random(4000), rng.random(4000) < 0.08
    assert row({"user": user, "y": noise + raw * user}, epsilon=2).verdict == "inconclusive"
    lines = np.where(rng.random(4000) < 0.004, named(user), "anonymous")
    assert row({"user": named(user), "line": lines}, epsilon=3).verdict == "inconclusive"


def test_a_table_sorted_by_the_value_still_refutes():
    rng, user = np.random.default_rng(0), np.arange(3000) % 2
    order = np.argsort(y := user + rng.laplace(0, 0.3, 3000))
    assert row({"user": user[order], "y": y[order]}, epsilon=1).verdict == "refuted"


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ({"user": [f"u{n}" for n in range(50)], "x": range(50)}, {}, "must meet a secret in training"),
        ({"user": [1] * 50, "x": range(50)}, {}, "can't show whether it leaks"),
        ({"user": [1, 2]}, {}, "needs a column to attack"),
        ({"usr": [1], "x": [1]}, {}, "Did you mean 'usr'"),
        ({"user": [1, 2], "x": ['"1,234"', '"2,345"']}, {}, "decimals or thousands"),
        ({"user": [1] * 20, "x": [*range(19), "oops"]}, {}, "row 20: 'oops'"),
        (columns(), {"mechanism": "quantize"}, "needs something to defend"),
        (columns(), {"group": "user"}, "--group is the secret"),
        (columns(), {"score": "score", "label": "latency"}, "must be 1 or true"),
        (columns(), {"score": "score", "mechanism": "gaussian"}, "Try score-rr"),
    ],
)
def test_a_table_that_can_not_be_audited_says_why(table, options, cause):
    with pytest.raises(InputError, match=cause):
        audit(table, **options)


def test_a_defence_is_not_cleared_while_part_of_the_table_is_unread(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "parts").mkdir()
    rows = np.column_stack([rng.integers(2, size=600), rng.normal(size=600)])
    np.savetxt(tmp_path / "parts/a.csv", rows, "%g", ",", header="user,score", comments="")
    np.savetxt(tmp_path / "parts/b.csv", rows, "%g", ",", header="other,value", comments="")
    options = {"score": "score", "mechanism": "score-rr", "settings": {"game.draws": 4000}}
    report = dpaudit.audit_logs(tmp_path / "parts", "user", attacker="logistic", confidence=0.999, **options)
    assert all("unread" in {doubt.kind for doubt in result.doubts} for result in report.results)
    assert [result.leak for result in report.results] == ["inconclusive"] * 2
