"""Catches a real bug: OpenDP 0.14.2's `make_randomized_response_bitvec` never randomizes one of its bits.

pip install opendp==0.14.2 && python examples/opendp_bitvec.py    # refuted
pip install opendp==0.17.0 && python examples/opendp_bitvec.py    # not refuted

The check is told only what OpenDP's claim covers: any two vectors with at most one bit set.
"""

import inspect
import itertools

import numpy as np
import opendp.prelude as dp

import dpaudit

BITS = 16

dp.enable_features("contrib")
# OpenDP 0.17 requires the domain's size, and 0.14.2 has no such parameter.
size_option = {"size": BITS} if "size" in inspect.signature(dp.bitvector_domain).parameters else {}
measurement = dp.m.make_randomized_response_bitvec(
    dp.bitvector_domain(max_weight=1, **size_option), dp.discrete_distance(), f=0.5
)


def release(bits: np.ndarray) -> bytes:
    return measurement(np.packbits(bits).tobytes())


if __name__ == "__main__":
    pairs = itertools.combinations(np.eye(BITS, dtype=np.uint8), 2)
    print(dpaudit.check(release, pairs, epsilon=measurement.map(1), samples=100_000, confidence=0.999))
