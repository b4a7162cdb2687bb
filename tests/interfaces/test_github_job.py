"""The manual's GitHub Actions job is valid, and its shell steps produce a comment whatever fails."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
[WORKFLOW] = re.findall(
    r"^```yaml\n(.*?)^```", (ROOT / "docs/ci.md").read_text(encoding="utf-8"), re.S | re.M
)
STEPS = {step["id"]: step for step in yaml.safe_load(WORKFLOW)["jobs"]["privacy"]["steps"] if "id" in step}


def run_step(step_id, **variables):
    """Run a step's script as the runner does, and return its outcome."""
    variables |= {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "RUNNER_TEMP": str(Path.cwd()),
        "GITHUB_STEP_SUMMARY": "summary.md",
    }
    process = subprocess.run(["bash", "-e", "-c", STEPS[step_id]["run"]], env=os.environ | variables)
    return "failure" if process.returncode else "success"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_workflow_passes_actionlint():
    process = subprocess.run(["actionlint", "-"], input=WORKFLOW, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


def test_later_steps_run_after_a_failure_and_forks_do_not_comment():
    assert all("!cancelled()" in STEPS[step_id]["if"] for step_id in ("compare", "summarize", "comment"))
    assert "head.repo.full_name == github.repository" in STEPS["comment"]["if"]


@pytest.mark.parametrize(("has_baseline", "expected_outcome"), [(True, "success"), (False, "failure")])
def test_comment_states_both_outcomes_after_a_failed_gate(has_baseline, expected_outcome):
    for directory in ("audit", "privacy") if has_baseline else ("audit",):
        Path(directory).mkdir()
        shutil.copy(ROOT / "tests/fixtures/v1/report.json", directory)
    assert run_step("compare") == expected_outcome
    assert run_step("summarize", AUDIT_OUTCOME="failure", COMPARE_OUTCOME=expected_outcome) == "success"

    comment = Path("comment.md").read_text()
    heading, _, body = comment.partition("\n\n")
    assert heading == f"Privacy gate: **failure**. Comparison: **{expected_outcome}**."
    assert body == Path("comparison.md").read_text() if has_baseline else "could not be compared" in body
    assert Path("summary.md").read_text() == comment
