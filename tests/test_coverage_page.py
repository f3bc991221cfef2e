"""docs/coverage.md says what the table of rules holds, and the table of operations is broad."""

import importlib
import re
from pathlib import Path

from tools import coverage_page


def test_the_page_is_up_to_date():
    written = coverage_page.PAGE.read_text()
    if coverage_page.versions() in written:
        assert written == coverage_page.render(), "run `python -m tools.coverage_page`"
    # Other releases export other names, so there the page must only be true of those that exist.
    for name, listed in re.findall(r"(?m)^## ([a-z_.]+)\n\n([^#]*)", written):
        space = coverage_page.namespace(name)
        present = [getattr(space, k) for k in re.findall(r"`(\w+)`", listed) if k in vars(space)]
        assert present and all(map(coverage_page.is_traced, present))


def test_at_least_300_functions_have_a_row():
    files = Path(__file__).parent.glob("table/rows/[a-z]*.py")
    families = [importlib.import_module(f"tests.table.rows.{path.stem}") for path in files]
    functions = {row.function for family in families for row in family.ROWS}
    from_math = {f for f in functions if getattr(f, "__module__", None) in ("math", "cmath")}
    assert len(functions - from_math) >= 300
