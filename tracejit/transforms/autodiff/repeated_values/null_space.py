"""The extra vectors of a full SVD. Their span has a derivative, but LAPACK's basis of it has none.

A result that depends on the span alone does not change as the basis turns. Then the product of the
vectors with their cotangents is Hermitian, which one irregular vector is enough to test.
"""

from tracejit.ir import ArrayType
from tracejit.ops.elementwise import Term, call
from tracejit.ops.linalg.matrices import adjoint, columns, one_norm, product
from tracejit.ops.primitive import Tangents, Values
from tracejit.transforms.autodiff.repeated_values.limit import refuse_where
from tracejit.transforms.autodiff.repeated_values.parting import irregular

_ARBITRARY = (
    "differentiates the extra vectors of a full SVD, and the result depends on which basis of the "
    "null space LAPACK chose. Take those of qr(a, 'complete'), or pass full_matrices=False."
)


def require_span_alone(outputs: Values, cotangents: Tangents, precision: float) -> None:
    m, n = outputs[0].shape[-1], outputs[2].shape[-1]
    place, start, stop = (0, n, m) if m > n else (2, m, n)
    if not (cotangent := cotangents[place]):
        return
    whole = [call("stop_gradient", Term(x)) for x in (outputs[place], cotangent)]
    basis, pull = (columns(x if m > n else adjoint(x), start, stop) for x in whole)
    probe = Term(irregular(ArrayType((stop - start, 1), basis.dtype)))
    there, back = product(pull, probe), product(adjoint(pull), product(basis, probe))
    torque = one_norm(product(adjoint(basis), there) - back)
    refuse_where(torque > precision**0.5 * one_norm(product(abs(pull), abs(probe))), _ARBITRARY)
