import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ulpwatch
from tests.engine.diagnosis.faulty import exact
from tests.helpers import audited, cli, strict_json
from ulpwatch.engine.inputs.batches import InputList
from ulpwatch.engine.judging import parity
from ulpwatch.reference import formats, functions
from ulpwatch.subjects import registry

HALF, GELU = formats.lookup("f16"), functions.lookup("gelu")
BITS = st.integers(-(2**15), 2**15 - 1)


@given(
    st.lists(
        st.tuples(BITS, st.integers(-2, 2) | BITS, st.integers(-2, 2)), min_size=1, max_size=20
    )
)
def test_against_exact_arithmetic(rows):
    inputs, *moves = np.array(rows).T
    x = HALF.at(inputs)
    right = HALF.ordinals(formats.widen(exact("gelu", x)))
    ours, theirs = (HALF.at(np.clip(right + move, -(2**15), 2**15 - 1)) for move in moves)
    with np.errstate(invalid="ignore"):
        found = parity.compare(GELU, HALF, InputList(inputs[None]), ours, theirs)

    def rank(x, y):
        truth = GELU.exact(HALF, [x])
        if y.hex() == truth.rounded.hex():
            return -1
        error = truth.error(y)
        return math.inf if error is None else abs(Fraction(error))

    pairs = [
        (rank(x, a), rank(x, b))
        for x, a, b in zip(
            *(formats.widen(each).tolist() for each in (x, ours, theirs)), strict=True
        )
        if a.hex() != b.hex()
    ]
    assert found.inputs - found.equal == len(pairs)
    assert (found.subject_nearer or 0) == sum(a < b for a, b in pairs)
    assert (found.against_nearer or 0) == sum(b < a for a, b in pairs)


def test_matching_and_being_right_are_apart():
    def off(steps, where):
        return lambda x: (exact("tanh", x).view(np.int16) + np.int16(steps) * where(x)).view(
            x.dtype
        )

    ours, theirs = off(3, lambda x: x >= 1.5), off(-1, lambda x: x >= 1.25)
    (result,) = ulpwatch.audit(ours, "tanh", "f16", range="1:2", against=theirs, workers=2).results
    found = result.parity
    assert (found.inputs, found.equal, found.max_distance, found.unordered) == (1025, 256, 4, 0)
    assert (found.subject_nearer, found.against_nearer, found.witness.x) == (256, 513, (1.5).hex())
    assert found.share_equal == pytest.approx(256 / 1025)


def test_zeros_differ_at_no_distance():
    other = registry.of_callable(lambda x: exact("erf", x) + 0, None, None)
    found = audited("ulpwatch", "erf", "f16", against=other).parity
    assert (found.inputs - found.equal, found.max_distance, found.subject_nearer) == (1, 0, 1)


def test_the_command_with_a_record_and_with_a_broken_peer(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,0.8427\n2,1\n")
    case = ("audit", "ulpwatch", "-f", "erf", "-d", "f16", "--against")
    done = cli(*case, "file:a.csv", cwd=tmp_path)
    assert "The same bits as file:a.csv on 50% of 2 inputs" in done.stdout
    assert "ulpwatch is nearer the truth on 1 and file:a.csv on 0" in done.stdout

    done = cli(*case, "python:none.py:f", "--json", cwd=tmp_path)
    (result,) = strict_json(done.stdout)["results"]
    assert (done.returncode, result["status"], result["parity"]["status"]) == (2, "ok", "error")
