"""Dates are encoded on the clock of the time zone that they had at fit."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernpress
from kernpress import KernelRegressor
from kernpress.data.columns import Columns
from kernpress.io import columns as column_io
from kernpress.kernels import Periodic

# They span both of a year's clock changes, and the hour that occurs twice.
TIMES = pd.date_range("2023-03-20", "2023-11-02", freq="7h", tz="Europe/Berlin").append(
    pd.date_range("2023-10-29", periods=8, freq="30min", tz="UTC").tz_convert("Europe/Berlin")
)
WALL_CLOCK_SECONDS = (TIMES.tz_localize(None) - pd.Timestamp(0)).total_seconds()
FORMS = {
    "pandas": lambda times: pd.DataFrame({"t": times}),
    "polars": lambda times: pl.from_pandas(pd.DataFrame({"t": times})),
    "Arrow": lambda times: pa.table({"t": pa.array(times)}),
    "objects": lambda times: {"t": times.to_pydatetime().tolist()},
    "text with offsets": lambda times: {"t": list(map(str, times))},
    "dateutil": lambda times: pd.DataFrame({"t": times.tz_convert(f"dateutil/{times.tz}")}),
}


@pytest.mark.parametrize("training_form", FORMS)
def test_every_form_and_zone_gives_the_wall_clock_of_fit(training_form):
    columns, points = Columns.from_training_data(FORMS[training_form](TIMES), KernelRegressor())
    assert_array_equal(points[:, 0], WALL_CLOCK_SECONDS)
    for convert in FORMS.values():
        for zone in ("Europe/Berlin", "Asia/Tokyo"):
            assert_array_equal(columns.encode(convert(TIMES.tz_convert(zone))), points)
    assert_array_equal(columns.encode(pd.DataFrame({"t": TIMES.tz_localize(None)})), points)


def test_a_column_without_a_zone_converts_zoned_times_to_utc():
    columns = column_io.restore({"names": ["t"], "kinds": ["date"]}, 1)
    moment = dt.datetime(1970, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))
    assert columns.encode({"t": moment}) == columns.encode(pd.DataFrame({"t": [moment]})) == 0


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../UTC", 3])
def test_a_file_with_an_unknown_zone_is_refused(zone):
    with pytest.raises(ValueError, match="time zone must be known"):
        column_io.restore({"kinds": ["date"], "zones": [zone]}, 1)


def test_a_daily_cycle_follows_the_clock_change_in_files_and_graphs(tmp_path):
    times = pd.date_range("2023-03-18", "2023-03-30", freq="h", tz="Europe/Berlin")
    X, y = pd.DataFrame({"t": times}), np.sin(2 * np.pi * times.hour.to_numpy() / 24)
    is_before = times < "2023-03-26"
    model = KernelRegressor(Periodic(period=dt.timedelta(days=1), gamma=0.5), alpha=1e-6)
    kernpress.save(model.fit(X[is_before], y[is_before]), tmp_path / "model")
    model = kernpress.load(tmp_path / "model")
    # An hour's shift would give errors of 0.26.
    assert_allclose(model.predict(X), y, atol=0.01)

    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(kernpress.to_onnx(model).SerializeToString())
    utc_seconds = (times - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()
    assert_allclose(session.run(None, {"t": utc_seconds})[0], model.predict(X), atol=1e-8)


@pytest.mark.parametrize(("frequency", "period"), [("MS", 12), ("h", 24)])
def test_a_numeric_period_below_the_spacing_of_the_dates_is_refused(frequency, period):
    dates = pd.Series(pd.date_range("2001", periods=40, freq=frequency), name="date")
    with pytest.raises(ValueError, match=f"means {period} seconds.*timedelta"):
        KernelRegressor(Periodic(period=period)).fit(dates, np.arange(40.0))
