"""Every ufunc of `scipy.special` that has no formula here takes its values from SciPy's loop."""

from functools import partial
from typing import Any

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import WIDER
from tracejit.ops.ufuncs import find_ufunc, hosted_results
from tracejit.tracing.array import ufunc_rule


def by_scipy(name: str, *values: Value) -> Any:
    """Single precision is widened, since the slopes are differences of such functions."""
    ufunc = find_ufunc(name)
    dtypes = ufunc.resolve_dtypes((*[x.dtype for x in values], *[None] * ufunc.nout))[ufunc.nin :]
    wide = [Term(x).astype(WIDER.get(x.dtype, x.dtype)) for x in values]
    pairs = zip(hosted_results(name, *wide), dtypes, strict=True)
    results = tuple(ops.convert(x.value, dtype) for x, dtype in pairs)
    return results if ufunc.nout > 1 else results[0]


_INVERSES = "gammaincinv gammainccinv betaincinv betainccinv stdtrit ndtri_exp owens_t"
for _name in _INVERSES.split():
    ufunc_rule(find_ufunc(_name), partial(by_scipy, _name))
