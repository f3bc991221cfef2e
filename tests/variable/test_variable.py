"""What a Variable promises: gradients of any order, safe updates, and clear errors."""

import copy
import gc
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tracejit as tj
from tracejit import Parameter, Variable, no_grad


def test_a_gradient_has_a_gradient():
    x, found = Variable(2), []
    y = x**4
    for _ in range(3):
        x.zero_grad()
        y.backward()
        y = x.grad
        found.append(y.item())
    assert found == [32, 48, 48]
    assert (x.dtype, type(x.data), type(y)) == (np.float64, np.ndarray, Variable)


def test_a_gradient_takes_part_in_a_loss():
    x, w = Variable([1.0, 2.0]), Parameter(3.0)
    (w * x**2).backward()
    w.zero_grad()
    np.sum(x.grad**2).backward()
    assert w.grad.item() == 8 * 3 * (1 + 4)


def test_gradients_start_from_ones_and_accumulate():
    x = Variable(np.array([1, 2], np.float32))
    y = x * x
    y.backward()
    earlier = x.grad
    y.backward()
    x.backward()
    assert (earlier.data.tolist(), x.grad.data.tolist()) == ([2, 4], [5, 9])
    assert (x.grad.dtype, y.grad) == (np.float32, None)
    x.grad.data[...] = 0
    y.backward()
    assert x.grad.data.tolist() == [2, 4]


def test_an_update_in_place_does_not_reach_what_was_recorded():
    start, batch = np.array([1.0, 2.0]), np.ones(1000)
    w = Parameter(start)
    view = w.data[:1]
    first = np.sum(w**2) * np.mean(batch)
    w.data -= 1
    batch *= 2
    second = np.sum(w**2) * np.mean(batch)
    view += 10
    third = np.sum(w**2 * batch[:, None])
    batch[0] = 0
    fourth = np.sum(w**2 * batch[:, None])
    assert [y.item() for y in (fourth, third, second, first)] == [101 * 1998, 101 * 2000, 2, 5]
    first.backward()
    assert (w.grad.data.tolist(), start.tolist()) == ([2, 4], [1, 2])


def test_a_result_keeps_its_history_until_its_data_is_written_to():
    x = Variable(3.0)
    y = x * x
    assert y.data == 9
    z = y * 2
    y.data += 1
    (z + y).backward()
    assert (z.item(), x.grad.item(), y.grad.item()) == (18, 12, 1)


def by_data(w):
    w.data -= 0.25 * w.grad.data


def by_variable(w):
    w.data -= 0.25 * w.grad


def by_assignment(w):
    w.data = w - 0.25 * w.grad


@no_grad()
def by_operator(w):
    w -= 0.25 * w.grad


@pytest.mark.parametrize("update", [by_data, by_variable, by_assignment, by_operator])
def test_each_way_to_update(update):
    w = Parameter(np.array([8, 16], np.float32))
    for _ in range(3):
        w.zero_grad()
        np.sum(w**2).backward()
        update(w)
    assert (w.data.tolist(), w.dtype) == ([1, 2], np.float32)


def test_operations_in_place_are_recorded():
    x, total = Variable([1.0, 2.0]), Variable(np.zeros(2))
    same = total
    total += x * x
    total[0] *= 3
    same.backward()
    assert (same.data.tolist(), x.grad.data.tolist()) == ([3, 4], [6, 4])
    with pytest.raises(RuntimeError, match="under no_grad"):
        x -= x.grad


def test_detach_acts_in_place():
    x = Variable(3.0)
    y = x * x
    before = y * 2
    assert y.detach() is y
    assert y.to_cpu() is y
    (y * 5).backward()
    assert (x.grad, y.grad.item()) == (None, 5)
    before.backward()
    assert x.grad.item() == 12


def test_stop_gradient():
    x = Variable(3.0)
    (x * tj.stop_gradient({"x": x})["x"]).backward()
    assert x.grad.item() == 3


def test_backward_on_an_unrecorded_result_says_so():
    x = Variable(3.0)
    with no_grad():
        y = x * x
        with pytest.raises(RuntimeError, match="not recorded"):
            y.backward()
    with pytest.raises(RuntimeError, match="no_grad"):
        y.backward()
    (y * x).backward()
    assert x.grad.item() == 9


def test_no_grad_nests_survives_exceptions_and_stays_in_its_thread():
    x, results = Variable(3.0), []
    with pytest.raises(KeyError), no_grad():
        with no_grad():
            pass
        inside = x * 2
        thread = threading.Thread(target=lambda: results.append(x * 2))
        thread.start()
        thread.join()
        raise KeyError
    (results[0] + x * 5 + inside).backward()
    assert x.grad.item() == 7


def test_nothing_holds_a_cycle_or_an_unrecorded_history():
    gc.disable()
    try:
        w = Parameter(np.ones(3))
        np.sum(w * w).backward()
        first = weakref.ref(w._reference[0])
        with no_grad():
            for _ in range(200):
                w = w + 1
        assert first() is None
    finally:
        gc.enable()
    assert w.data.tolist() == [201] * 3


def test_a_gradient_is_never_lost_silently():
    v, plain = Variable([1.0, 2.0]), np.ones(2)
    for lose in (np.asarray, plain.dot, plain.__iadd__, lambda v: np.array([v[0], v[1]])):
        with pytest.raises(TypeError, match="lose its gradient"):
            lose(v)
    with pytest.raises(TypeError, match="lose its gradient"):
        np.add.at(plain, [0, 0], v)
    for array in plain, plain * 1j:
        with pytest.raises((TypeError, ValueError)) as caught:  # NumPy may wrap the error
            array[0] = v[0]
        assert "lose its gradient" in str(caught.value.__cause__ or caught.value)
    with no_grad():
        plain[1] = v[1]
        assert np.asarray(v).tolist() == plain.tolist() == [1, 2]
    with pytest.raises(tj.TraceError, match="uses a Variable"):
        tj.jit(lambda x: x * v)(plain)


def test_python_sees_the_values():
    x = Parameter(np.float32(1.5), name="x")
    assert (float(x), int(x), f"{x * 2:.2f}", bool(x > 2)) == (1.5, 1, "3.00", False)
    assert repr(x) == "Parameter(1.5, dtype=float32, name='x')"
    assert "ab"[np.argmax(Variable([1, 2]))] == "b"
    assert ({x: 1}[x], round(x), x.tolist()) == (1, 2, 1.5)
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        twin.data += 1
        assert (repr(twin), x.item()) == ("Parameter(2.5, dtype=float32, name='x')", 1.5)


class Scale(Parameter):
    def __init__(self, size):
        super().__init__(np.ones(size))
        self.tags = ["frozen"]


def test_copies_keep_the_class_the_dtype_and_the_way_to_the_gradient():
    x = Scale(2)
    for duplicate in copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item)):
        twin, same, mask = duplicate([x, x, x > 0])
        assert (type(twin), twin.tags, mask.dtype, 1 in twin) == (Scale, ["frozen"], bool, True)
        assert twin is same and twin.tags is not x.tags
        twin.backward()
    y = x * x
    (copy.copy(y) + copy.deepcopy(y)).backward()
    assert x.grad.data.tolist() == [4, 4]


def test_a_grad_of_an_older_shape_is_not_added_to():
    x = Variable([1.0, 2.0])
    x.backward()
    x.data = [1.0]
    with pytest.raises(ValueError, match="zero_grad"):
        x.backward()


def test_threads_share_a_parameter_and_a_result():
    w, interval = Parameter(np.zeros(3)), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            for step in range(1, 60):
                w.zero_grad()
                w.data += 1
                with no_grad():
                    shared = Variable(np.ones(3)) * step + step
                list(pool.map(lambda scale: np.sum(w * w * scale).backward(), [shared] * 4))
                assert w.grad.data.tolist() == [16 * step**2] * 3
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("data", ["text", None, np.ones(2, np.float16), np.ma.ones(2)])
def test_what_a_variable_cannot_hold(data):
    with pytest.raises(TypeError, match="a Variable"):
        Variable(data)


def test_the_history_as_a_graph():
    x, w = Variable([1.0, 2.0], "x"), Parameter(3.0, "w")
    np.sum(w * x**2 + 1).backward()
    graph = x.grad.__to_graph__()
    assert set(graph.params) == {"x", "w"}
    assert graph.compile()({"w": 5.0})["out"].tolist() == [10, 20]
    assert list(x.__to_graph__().params) == ["x"]


def test_a_picture_has_the_names_shapes_and_dtypes(tmp_path):
    x = Variable(np.ones(3, np.float32))
    hidden = np.tanh(x * Parameter(np.float32(2), "scale"))
    x.name, hidden.name = "pixels", "hidden"
    tj.plot_graph(np.sum(hidden), tmp_path / "history.dot")
    source = (tmp_path / "history.dot").read_text()
    assert all(word in source for word in ("pixels", "scale", "hidden", "tanh", "float32[3]"))
