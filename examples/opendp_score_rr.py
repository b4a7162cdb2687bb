"""Releases `score-rr` for real, on OpenDP's secure sampler, and audits that release.

dpaudit scenario canary_squad.toml --mechanism score-rr --out audit
python examples/opendp_score_rr.py audit/recommended.json
"""

import bisect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import opendp.prelude as dp

import dpaudit

dp.enable_features("contrib")


def releaser(fitted: dict[str, Any]) -> Callable[[float], float]:
    """The function from an EigenScore to what may be logged."""
    edges, values, keep = (fitted["parameters"][key] for key in ("edges", "values", "keep"))
    respond = dp.m.make_randomized_response(list(range(len(values))), keep)
    if respond.map(1) > fitted["claim"]["epsilon"] + 1e-9:
        raise ValueError("OpenDP's own accounting does not bear out the claim")
    return lambda score: values[respond(bisect.bisect_left(edges, score))]


if __name__ == "__main__":
    fitted = json.loads(Path(sys.argv[1]).read_text())
    low, *_, high = fitted["parameters"]["values"]
    print(dpaudit.assert_private(releaser(fitted), [(low, high)], fitted["claim"]["epsilon"], samples=40_000))
