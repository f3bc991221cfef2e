"""Every row of the table of operations as kernels: its results, its gradient, NaN and ties."""

import pytest

from tests.table import test_table as table


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
@table.rows()
def test_cuda(cupy, with_nvrtc, row):
    table.test_cpu(row, "cuda")
