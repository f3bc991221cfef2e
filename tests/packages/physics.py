"""Fits and designs inside lmfit, iminuit, pvlib, tmm, scikit-fem and fluids."""

import numpy as np

from tests.packages.objectives import objective

X = np.linspace(-2, 3, 25)
Y = np.exp(-(X**2)) + 0.05 * np.random.default_rng(0).normal(size=25)


@objective("lmfit", "gaussian", "voigt", "pvoigt", "pearson7", "skewed_gaussian", "expgaussian")
def line_shape(name):
    from lmfit import lineshapes

    shape = getattr(lineshapes, name)
    return lambda p: np.sum((shape(X, *p) - Y) ** 2), np.array([1.5, 0.1, 0.8])


@objective("lmfit")
def composite_model():
    from lmfit.models import LinearModel, LorentzianModel

    model = LorentzianModel() + LinearModel()
    params = model.make_params()

    def misfit(p):
        given = dict(zip(("amplitude", "center", "sigma", "slope"), p, strict=True))
        return np.sum((model.eval(params, x=X, **given) - Y) ** 2)

    return misfit, np.array([1.5, 0.1, 0.8, 0.02])


@objective("iminuit", "linear", "soft_l1")
def least_squares(loss):
    from iminuit import cost

    fit = cost.LeastSquares(X, Y, 0.05, lambda x, a, b: a * np.exp(-b * x**2), loss=loss)
    return lambda p: fit(*p), np.array([0.9, 1.2])


@objective("iminuit", "UnbinnedNLL", "ExtendedUnbinnedNLL", "BinnedNLL", "ExtendedBinnedNLL")
def likelihood(name):
    from iminuit import cost
    from scipy.stats import norm

    sample = np.random.default_rng(0).normal(size=80)
    model = {
        "UnbinnedNLL": lambda x, mean, width: norm.pdf(x, mean, width),
        "ExtendedUnbinnedNLL": lambda x, mean, n: (70 * n, 70 * n * norm.pdf(x, mean)),
        "BinnedNLL": lambda x, mean, width: norm.cdf(x, mean, width),
        "ExtendedBinnedNLL": lambda x, mean, n: 70 * n * norm.cdf(x, mean),
    }[name]
    data = [sample] if "Unbinned" in name else np.histogram(sample, 8)
    fit = getattr(cost, name)(*data, model)
    return lambda p: fit(*p), np.array([0.1, 1.2])


@objective("iminuit")
def constrained():
    from iminuit import cost

    fit = cost.LeastSquares(X, Y, 0.05, lambda x, a, b: a + b * x)
    fit += cost.NormalConstraint(["a", "b"], [0.0, 0.1], [[1.0, 0.2], [0.2, 2.0]])
    return lambda p: fit(*p), np.array([0.3, -0.1])


ZENITH, AZIMUTH = np.linspace(20, 75, 12), np.linspace(100, 260, 12)
SUN = np.linspace(200.0, 950, 12)


@objective("pvlib", "isotropic", "haydavies", "perez")
def tilt(model):
    from pvlib import irradiance

    def harvest(p):
        given = *p, ZENITH, AZIMUTH, SUN, 0.8 * SUN, 0.2 * SUN
        parts = irradiance.get_total_irradiance(*given, dni_extra=1367.0, model=model)
        return np.sum(parts["poa_global"])

    return harvest, np.array([32.0, 171.0])


@objective("pvlib")
def series():
    import pandas as pd
    from pvlib import pvsystem, temperature

    sun = pd.Series(SUN, pd.date_range("2020-06-01 06:00", periods=12, freq="h"))

    def energy(p):
        cells = temperature.faiman(sun, 22.0, 2.0, p[0], p[1])
        return pvsystem.pvwatts_dc(sun, cells, 300.0, -0.004).sum()

    return energy, np.array([25.0, 6.8])


@objective("pvlib", "physical", "martin_ruiz")
def incidence(name):
    from pvlib import iam

    return lambda p: np.sum(getattr(iam, name)(ZENITH, p[0])), np.array([1.5])


@objective("pvlib", "lambertw", "newton")
def diode(method):
    from pvlib import pvsystem

    def power(p):
        volts = np.linspace(1, 30, 8)
        return np.sum(volts * pvsystem.i_from_v(volts, p[0], 1e-9, p[1], 300.0, p[2], method))

    return power, np.array([6.0, 0.3, 1.6])


@objective("pvlib")
def clear_sky():
    from pvlib import clearsky

    mass = 1 / np.cos(np.radians(ZENITH))
    return lambda p: np.sum(clearsky.ineichen(ZENITH, mass, *p)["ghi"]), np.array([3.0, 400.0])


@objective("tmm", "s", "p")
def reflectance(polarisation):
    import tmm

    def loss(d):
        return tmm.coh_tmm(polarisation, [1, 1.4, 2.1 + 0.05j, 1.5], [np.inf, *d, np.inf], 0.3, 550)

    return lambda d: loss(d)["R"], np.array([95.0, 60.0])


@objective("tmm")
def ellipsometry():
    import tmm

    def psi(p):
        return tmm.ellips([1, p[0], 3.9 + 0.02j], [np.inf, p[1], np.inf], 1.2, 633)["psi"]

    return psi, np.array([1.46, 80.0])


@objective("tmm")
def absorption():
    import tmm

    def absorbed(d):
        stack = tmm.coh_tmm("s", [1, 1.9, 3 + 0.4j, 1.5], [np.inf, *d, np.inf], 0, 600)
        return tmm.absorp_in_each_layer(stack)[2]

    return absorbed, np.array([70.0, 120.0])


@objective("tmm")
def incoherent():
    import tmm

    def passed(d):
        layers = [1, 1.38, 1.5, 1], [np.inf, d[0], 1e6, np.inf], ["i", "c", "i", "i"]
        return tmm.inc_tmm("p", *layers, 0.2, 550)["T"]

    return passed, np.array([90.0])


def square():
    import skfem

    return skfem, skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())


@objective("skfem")
def functional():
    skfem, basis = square()
    area = skfem.Functional(lambda w: np.sqrt(1 + w["u"].grad[0] ** 2 + w["u"].grad[1] ** 2))
    return lambda u: area.assemble(basis, u=basis.interpolate(u)), np.sin(np.arange(basis.N))


@objective("skfem")
def load():
    skfem, basis = square()
    source = skfem.LinearForm(lambda v, w: np.exp(-w["a"] * w.x[0]) * v)
    return lambda p: np.sum(source.assemble(basis, a=p[0]) ** 2), np.array([1.3])


@objective("skfem")
def conductivity():
    from skfem.helpers import dot, grad
    from skfem.models import unit_load

    skfem, basis = square()
    stiffness = skfem.BilinearForm(lambda u, v, w: w["k"] * dot(grad(u), grad(v)))
    load, walls = unit_load.assemble(basis), basis.get_dofs()

    def compliance(k):
        matrix = stiffness.assemble(basis, k=basis.interpolate(np.exp(k)))
        return load @ skfem.solve(*skfem.condense(matrix, load, D=walls))

    return compliance, 0.3 * np.sin(np.arange(basis.N))


@objective("fluids", "Clamond", "Colebrook", "Churchill_1977")
def friction(name):
    from fluids import friction

    return lambda p: getattr(friction, name)(1e5 * p[0], 1e-4 * p[1]), np.array([1.2, 2.0])


@objective("fluids")
def pressure_drop():
    import fluids

    return lambda p: fluids.one_phase_dP(p[0], 998.0, 1e-3, p[1], 1e-5, 20.0), np.array([2.0, 0.05])


@objective("fluids")
def settling():
    import fluids

    return lambda p: fluids.v_terminal(1e-3 * p[0], 1e3 * p[1], 1e3, 1e-3), np.array([0.7, 2.6])
