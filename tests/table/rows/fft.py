"""`np.fft`, `scipy.fft` and `scipy.fftpack`."""

import numpy as np
import scipy.fft
from scipy import fftpack

from tests.table.row import complexes, positive, real, row


def of_one_axis(transform):
    def code(x):
        return transform(x), transform(x, 7, 0, "ortho"), transform(x, 2, norm="forward")

    return code


def of_axes(transform):
    return lambda x: (transform(x), transform(x, (3, -1), (2, 0), "ortho"))


def of_each_type(transform):
    def code(x):
        plain = [transform(x, kind) for kind in (1, 2, 3, 4)]
        return plain, [transform(x, kind, 5, 0, "ortho") for kind in (1, 2, 3, 4)]

    return code


def rows_of(module):
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        sample = real if kind in ("rfft", "ihfft") else complexes
        yield row(getattr(module, kind), of_one_axis(getattr(module, kind)), sample(3, 4))
        for name in (f"{kind}2", f"{kind}n"):
            if transform := getattr(module, name, None):
                yield row(transform, of_axes(transform), sample(3, 2, 4), skip="empty scalar")
    for shift in (module.fftshift, module.ifftshift):
        yield row(shift, lambda x, shift=shift: (shift(x), shift(x, 0)), real(3, 4), skip="scalar")
    for spacing in (module.fftfreq, module.rfftfreq):
        yield row(spacing, lambda d, spacing=spacing: (spacing(5, d), spacing(4)), positive())


ROWS = [
    *rows_of(np.fft),
    *rows_of(scipy.fft),
    row(np.fft.fft, real(2, 5)),
    row(np.fft.irfft, real(5)),
    *[
        # Whether a NaN reaches a sum in which its weight is zero depends on the algorithm.
        row(transform, of_each_type(transform), real(3, 4), skip="nan")
        for transform in (scipy.fft.dct, scipy.fft.idct, scipy.fft.dst, scipy.fft.idst)
    ],
    row(scipy.fft.dct, complexes(5), norm="forward"),
    row(scipy.fft.dctn, real(3, 4), norm="ortho", orthogonalize=False),
    row(scipy.fft.idctn, real(3, 4), s=5, axes=0),
    row(scipy.fft.dstn, real(3, 4), type=3, orthogonalize=True),
    row(scipy.fft.idstn, real(3, 4), type=1, s=(2, -1)),
    *[row(transform, complexes(3, 4), 5, axis=0) for transform in (fftpack.fft, fftpack.ifft)],
    *[row(transform, real(2, 3, 4)) for transform in (fftpack.fft2, fftpack.ifft2)],
    *[row(transform, real(3, 4), shape=(2, 5)) for transform in (fftpack.fftn, fftpack.ifftn)],
    *[row(transform, real(3, 4), 3) for transform in (fftpack.dct, fftpack.idct, fftpack.idst)],
    row(fftpack.dst, real(3, 4), norm="ortho"),
]
