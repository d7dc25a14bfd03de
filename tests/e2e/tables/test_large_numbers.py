"""Numbers that are large beside their spread give what the same numbers give near 0."""

from datetime import UTC, datetime

import numpy as np
import pytest

from support.onnx_export import Export
from support.tables import answer_for, briefly, table_spec, values_for, warnings_with


@pytest.fixture
def daemon(shared_daemon):
    return shared_daemon


def train(daemon, name, xs, ys, **source):
    rows = [{"x": x, "y": y} for x, y in zip(xs, ys, strict=True)]
    spec = table_spec(daemon, name, rows, "y")
    spec["data"]["train"] |= source
    return daemon.run(briefly(spec))


def rows_of(xs):
    return [{"x": x} for x in xs]


@pytest.mark.parametrize(
    ("offset", "step"), [(20240100, 1), (1_700_000_000_000, 1), (-(2**50), 1), (2_460_000, 1 / 64)]
)
def test_a_feature_is_centred_before_it_is_rounded(daemon, offset, step):
    steps = np.random.default_rng(0).integers(1, 29, 600).tolist()
    ys = [n % 7 + 0.5 for n in steps]
    small = train(daemon, "small.csv", [n * step for n in steps], ys)
    large = train(daemon, "large.csv", [offset + n * step for n in steps], ys)
    expected = values_for(daemon, small, rows_of(n * step for n in range(1, 29)))
    assert len({*expected}) == 28

    asked = rows_of(offset + n * step for n in range(1, 29))
    np.testing.assert_array_equal(values_for(daemon, large, asked), expected)
    beside_others = values_for(daemon, large, [*asked, {"x": 0.5}])
    np.testing.assert_array_equal(beside_others[:-1], expected)
    np.testing.assert_allclose(Export(daemon, large).run_rows(asked)[:, 0], expected, atol=1e-4)
    assert bool(warnings_with(large, 'make it "date"')) == (offset == 20240100)


def test_large_numbers_that_lie_far_apart_are_exported_as_float32(daemon):
    amounts = np.random.default_rng(0).lognormal(20, 1, 300).round().tolist()
    job = train(daemon, "amounts.csv", amounts, np.log(amounts))
    export = Export(daemon, job)
    assert export.inputs == {"x": ("tensor(float)", ["N"])}
    assert export.output.type == "tensor(float)"
    asked = rows_of(amounts)
    np.testing.assert_allclose(
        export.run_rows(asked)[:, 0], values_for(daemon, job, asked), atol=1e-4
    )


@pytest.mark.parametrize("offset", [0, 10**12])
def test_infinity_and_placeholders_are_missing_in_an_export_too(daemon, offset):
    xs = [None if n % 9 == 0 else offset + n % 50 for n in range(300)]
    ys = [-5.5 if x is None else x % 50 / 10 for x in xs]
    job = train(daemon, "holes.csv", xs, ys, missing=["-999"])
    cells = [None, "inf", "-inf", "-999", "-999.0", "1e300", "-1e30", str(offset + 3)]
    answer = answer_for(daemon, job, rows_of(cells))
    values = [each["value"] for each in answer["predictions"]]
    assert values[1:5] == [values[0]] * 4
    assert (values[5] == values[0]) == (offset == 0)
    assert len(warnings_with(answer, 'in 1 of 8 rows "x" is beyond 3.4e+38')) == (offset == 0)
    numbers = rows_of(cell and float(cell) for cell in cells)
    np.testing.assert_allclose(Export(daemon, job).run_rows(numbers)[:, 0], values, atol=1e-4)


@pytest.mark.parametrize(
    ("offset", "spell"),
    [
        (10**12, str),
        (2_000_000, str),
        (1_700_000_000, lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat()),
    ],
    ids=["milliseconds", "fractions", "dates"],
)
def test_a_target_is_learned_without_its_offset(daemon, offset, spell):
    xs = np.random.default_rng(0).integers(0, 200, 300).tolist()
    small = train(daemon, "near.csv", xs, [x / 16 for x in xs])
    large = train(daemon, "far.csv", xs, [spell(offset + x / 16) for x in xs])
    asked = rows_of(range(0, 200, 7))
    expected = values_for(daemon, small, asked)
    assert np.ptp(expected) > 5
    np.testing.assert_allclose(values_for(daemon, large, asked) - offset, expected, atol=1e-2)
    exported = Export(daemon, large).run_rows(asked)[:, 0]
    np.testing.assert_allclose(exported.astype(float) - offset, expected, atol=1e-2)
    losses = [job["metrics"]["train"]["loss"] for job in (small, large)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)
