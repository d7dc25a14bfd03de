"""The month, the weekday and the hour of a date are those that Python's datetime gives."""

import calendar
import random
from datetime import UTC, date, datetime, timedelta

import numpy as np

from support.onnx_export import Export
from support.tables import briefly, labels_for, table_spec, values_for

SECOND = timedelta(seconds=1)


def test_plain_dates_teach_their_weekday(shared_daemon):
    days = [date(2020, 1, 1) + timedelta(n) for n in range(1800)]
    rows = [{"day": day, "weekday": calendar.day_name[day.weekday()]} for day in days]
    job = shared_daemon.run(briefly(table_spec(shared_daemon, "days.csv", rows, "weekday"), 150))
    asked = [{"day": str(row["day"])} for row in rows]
    assert labels_for(shared_daemon, job, asked) == [row["weekday"] for row in rows]


def awkward_times():
    """Around the first midnight of each month, in leap years and others; then any times."""
    years = (2, 400, 1600, 1899, 1900, 1968, 1969, 1970, 2000, 2023, 2024, 2038, 2100, 9999)
    starts = [datetime(year, month, 1, tzinfo=UTC) for year in years for month in range(1, 13)]
    nudges = (-SECOND, -SECOND / 4, 0 * SECOND, 3599 * SECOND, 3600 * SECOND)
    draw = random.Random(0)
    anywhere = [starts[0] + draw.randrange(300_000_000_000) * SECOND for _ in range(500)]
    return [start + nudge for start in starts for nudge in nudges] + anywhere


def plain_twin(time):
    """A time with the same parts, far from the ends of its month and of its hour."""
    middle = datetime(2021, time.month, 12, time.hour, 30, tzinfo=UTC)
    return middle + timedelta((time.weekday() - middle.weekday()) % 7)


def test_every_time_gets_the_parts_of_the_calendar(shared_daemon):
    times = awkward_times()
    rows = [{"when": plain_twin(time).isoformat(), "y": n % 7 / 2} for n, time in enumerate(times)]
    columns = {"when": {"type": "date", "bins": 0}}
    spec = briefly(table_spec(shared_daemon, "times.csv", rows, "y", columns=columns))
    parts_alone = {"type": "embedding", "inputs": "categories", "width": 4}
    job = shared_daemon.run(
        spec | {"model": {"layers": [parts_alone, {"type": "dense", "units": 1}]}}
    )

    expected = values_for(shared_daemon, job, rows)
    distinct = {(time.month, time.weekday(), time.hour) for time in times}
    assert len(set(expected)) > 0.99 * len(distinct), "other parts must give another answer"
    asked = [{"when": time.isoformat()} for time in times]
    np.testing.assert_array_equal(values_for(shared_daemon, job, asked), expected)
    seconds = [{"when": time.timestamp()} for time in times]
    np.testing.assert_allclose(
        Export(shared_daemon, job).run_rows(seconds)[:, 0], expected, atol=1e-5
    )
