import numpy as np
import pytest
import torch

import ulpwatch
from tests.engine.diagnosis import faulty
from tests.engine.diagnosis.faulty import exact
from tests.helpers import audited, every_value
from ulpwatch.reference import formats


def tensor(array, fmt):
    return torch.from_numpy(array.view(f"int{fmt.bits}")).view(getattr(torch, fmt.name))


def naive(x):
    return faulty.one_plus_erf(x.astype(np.float32)).astype(x.dtype)


def nudged(x):
    y = exact("gelu", x)
    return np.where(abs(x.astype(np.float32)) < 4, (y.view(f"u{x.itemsize}") ^ 3).view(x.dtype), y)


@pytest.mark.parametrize(
    ("subject", "dtype", "interval"),
    [
        (naive, "bf16", "-100:100"),
        (nudged, "f16", "-100:100"),
        (nudged, "e4m3", "-100:100"),
        (naive, "f32", "-5.6:-5"),
        (naive, "f32", "1:1.5"),
    ],
)
def test_the_line_passes_and_is_tight(subject, dtype, interval):
    fmt, (low, high) = formats.lookup(dtype), map(float, interval.split(":"))
    advice = audited(subject, "gelu", dtype, sweep="exhaustive", range=interval).tolerance
    first, last = fmt.ordinals(fmt.round(np.array([low, high])))
    x = fmt.at(np.arange(first + 1, last))
    names = {"actual": tensor(subject(x), fmt), "expected": tensor(exact("gelu", x), fmt)}
    assert advice.uncovered == 0
    exec(advice.line, {"torch": torch, **names})
    with pytest.raises(AssertionError):
        torch.testing.assert_close(
            *(each.double() for each in names.values()), rtol=advice.rtol / 2, atol=advice.atol / 2
        )


def test_a_lost_tail_takes_an_atol_and_not_the_whole_rtol():
    advice = audited(faulty.one_plus_erf, "gelu", "f32").tolerance
    assert (advice.rtol < 1e-6, 1e-8 < advice.atol < 2e-6, advice.uncovered) == (True, True, 1)


def test_a_correctly_rounded_subject_needs_none():
    result = audited("ulpwatch", "gelu", "bf16")
    assert (result.tolerance.rtol, result.tolerance.atol) == (0, 0)
    assert [[(r.low, r.high) for r in each.ranges] for each in result.within] == [
        [("-inf", "inf")]
    ] * 3


@pytest.mark.parametrize("dtype", ["f16", "bf16", "e4m3", "e5m2"])
def test_the_ranges_hold_on_every_input(dtype):
    def subject(x):
        y = exact("tanh", x)
        wide = formats.widen(x)
        steps = (wide > 0.5).astype(int) + 2 * (wide > 1) * (wide < 8)
        y = (y.view(f"u{x.itemsize}") - steps.astype(f"u{x.itemsize}")).view(x.dtype)
        return np.where(wide < -8, np.nan, formats.widen(y)).astype(x.dtype)

    x = every_value(formats.lookup(dtype))
    with np.errstate(invalid="ignore"):
        table = ulpwatch.measure("tanh", dtype, x, subject(x))
    within = audited(subject, "tanh", dtype).within
    for each in within:
        for part in each.ranges:
            inside = table["x"].between(float.fromhex(part.low), float.fromhex(part.high))
            assert (abs(table["ulp_error"][inside]) <= each.ulp).all()
    low, high = (float.fromhex(end) for end in (within[2].ranges[0].low, within[2].ranges[0].high))
    assert (-8 <= low <= -7, high >= 448) == (True, True)
    assert float.fromhex(within[0].ranges[0].high) < 1


def checker(advice):
    exec(advice.snippet, names := {})
    return names["check"]


@pytest.mark.parametrize(("low", "high", "basis"), [(-6, -3, "every input"), (-6, 6, "search")])
def test_the_snippet_holds_on_inputs_that_the_sweep_lacks(low, high, basis):
    result = audited("torch", "gelu", "f32", range=f"{low}:{high}")
    check, x = checker(result.tolerance), torch.linspace(low, high, 1_000_001)
    for each in (x, x[::2]):
        check(each, torch.nn.functional.gelu(each))
    with pytest.raises(AssertionError):
        check(x, torch.nn.functional.gelu(x, approximate="tanh"))
    assert result.tolerance.basis == basis


def test_a_range_is_within_a_bound_only_if_all_of_it_was_tried():
    odd = np.float32(1.2345676)

    def subject(x):
        return exact("tanh", x) + np.float32(2**-21) * (x == odd)

    assert not any(each.ranges for each in audited(subject, "tanh", "f32").within)
    result = audited(subject, "tanh", "f32", range="1:1.5")
    ranges = [part.ends for each in result.within for part in each.ranges]
    assert (result.max_ulp <= 0.5, bool(ranges)) == (True, True)
    assert "Outside the sweep, tanh(1.2345676)" in result.notes[0]
    assert not any(low <= odd <= high for low, high in ranges)


def test_outputs_in_probes_count_for_the_tolerance():
    def strided_is_off(x):
        return exact("tanh", x) * x.dtype.type(1 if x.flags.c_contiguous else 1.01)

    advice, x = (
        audited(strided_is_off, "tanh", "f16").tolerance,
        np.linspace(-9, 9, 999, dtype="f2"),
    )
    checker(advice)(x[::2], torch.from_numpy(strided_is_off(x[::2])))
    assert advice.margin == 2
