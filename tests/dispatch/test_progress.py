"""A slow first call says so on a terminal, in one line that it takes away again."""

import io
import threading

import numpy as np
import pytest

import tracejit as tj
from tracejit.dispatch import cache, progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.written = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        self.written.set()
        return super().write(text)


class Notebook(Screen):
    __module__ = "ipykernel.iostream"


def shown(monkeypatch, screen, patience, wait, fails=False):
    def slow_lower(*args, lower=cache.lower):
        screen.written.clear()
        screen.written.wait(wait)
        if fails:
            raise KeyboardInterrupt
        return lower(*args)

    def loss(x):
        return np.sum(x**2)

    loss.__name__ = "loss\x1b[2J\n"
    monkeypatch.setattr(cache, "lower", slow_lower)
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(progress, "_INTERVAL", 0.01)
    monkeypatch.setattr("sys.stderr", screen)
    try:
        tj.grad(loss, backend="numpy")(np.ones(3))
    except KeyboardInterrupt:
        assert fails
    return screen.getvalue()


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("kind", [Screen, Notebook])
def test_the_line_names_the_function_and_is_erased(monkeypatch, kind, fails):
    text = shown(monkeypatch, kind(kind is Screen), 0, 30, fails)
    assert "\rtracejit: compiling loss" in text and not {"\n", "\x1b"} & set(text)
    assert text.endswith("\r") and text.split("\r")[-2].isspace()
    assert "tracejit progress" not in [thread.name for thread in threading.enumerate()]


def test_a_quick_call_and_a_pipe_get_nothing(monkeypatch):
    assert not shown(monkeypatch, Screen(True), 600, 0)
    assert not shown(monkeypatch, Screen(False), 0, 0.05)
