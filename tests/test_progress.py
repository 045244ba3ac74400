"""The progress bar shows where a person would see it, and nowhere else."""

import io
import sys
import threading
from contextlib import redirect_stderr
from types import ModuleType
from unittest.mock import Mock

import numpy as np
import pytest

import problems
from kernpress import KernelRegressor, progress
from kernpress.backends import extension


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def printed(stream, **parameters):
    X, y, _, _ = problems.sample_wave(100, noise=0.1)
    with redirect_stderr(stream):
        KernelRegressor(random_state=0, **parameters).fit(X, y)
    return stream.getvalue()


@pytest.fixture
def every_fit_is_long(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)


@pytest.mark.parametrize(
    ("stream", "verbose", "shown"),
    [
        (Terminal, "auto", True),
        (Notebook, "auto", True),
        (io.StringIO, "auto", False),
        (io.StringIO, True, True),
        (Terminal, False, False),
    ],
)
def test_who_sees_a_long_fit(every_fit_is_long, capsys, stream, verbose, shown):
    text = printed(stream(), verbose=verbose)
    assert ("100%" in text and text.rstrip().endswith("done")) if shown else text == ""
    assert capsys.readouterr().out == ""


def test_a_short_fit_is_silent_unless_verbose(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1e6)
    assert printed(Terminal()) == ""
    assert "100%" in printed(Terminal(), verbose=True)


def test_importing_ipykernel_does_not_make_a_log_a_notebook(every_fit_is_long, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    assert printed(io.StringIO()) == ""


def test_a_program_without_stderr_can_fit(every_fit_is_long):
    with redirect_stderr(None):
        KernelRegressor().fit([[0], [1]], [0, 1])


def test_the_bar_never_goes_back():
    stream = Terminal()
    with (
        redirect_stderr(stream),
        pytest.raises(KeyboardInterrupt),
        progress.progress_bar(True) as bar,
    ):
        bar.reach(0.6, "first")
        bar.reach(0.2, "second")
        raise KeyboardInterrupt
    last = stream.getvalue().split("\r")[-1]
    assert "60%" in last and "second" in last


def test_the_bar_leaves_no_thread():
    before = set(threading.enumerate())
    printed(Terminal(), verbose=True)
    assert set(threading.enumerate()) <= before


def test_an_interrupt_inside_the_optimiser_keeps_the_old_model(monkeypatch):
    X, y, X_test, _ = problems.sample_wave(100, noise=0.1)
    model = KernelRegressor(random_state=0).fit(X[:50], y[:50])
    before = model.predict(X_test)
    monkeypatch.setattr(extension.core, "likelihoods", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    np.testing.assert_array_equal(model.predict(X_test), before)
