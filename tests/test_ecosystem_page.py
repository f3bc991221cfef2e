import re
from pathlib import Path

import numpy as np


def test_the_examples_run_and_reach_the_same_minimum():
    page, names = Path(__file__).parents[1] / "docs" / "ecosystem.md", {}
    for code in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    by_numba = names["descend"](*map(names.get, "wxy"))
    np.testing.assert_allclose(names["fit"].x, by_numba, atol=1e-5)
