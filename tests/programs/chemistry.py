"""Spectra, crystals, mixtures and kinetics: projections, periodic boxes and rate equations."""

import itertools

import numpy as np
from scipy import constants
from scipy.integrate import solve_ivp
from scipy.special import erfc

from tests.programs.catalogue import program

SETTINGS = {"box": 5.0, "cutoff": 2.4, "screening": 0.9}


@program
def raman_peaks():
    """Residual of a spectrum after projecting out peak heights and a polynomial baseline."""
    shift = np.linspace(-1, 1, 60)
    spectrum = 1 / (1 + ((shift + 0.3) / 0.1) ** 2) + np.exp(-(((shift - 0.4) / 0.15) ** 2)) + shift
    shapes = {"lorentz": lambda u: np.reciprocal(1 + u * u), "gauss": lambda u: np.exp2(-u * u)}

    def residual(peaks, spectrum):
        columns = [
            shapes[kind]((shift - peak["centre"]) / peak["width"])
            for kind, peak in zip(("lorentz", "gauss"), peaks, strict=True)
        ]
        Q, _ = np.linalg.qr(np.column_stack([*columns, np.vander(shift, 3)]))
        return np.linalg.norm(spectrum - Q @ (Q.T @ spectrum))

    peaks = [{"centre": -0.26, "width": 0.13}, {"centre": 0.45, "width": 0.11}]
    return residual, (peaks, spectrum)


@program
def molten_salt():
    """Ewald energy of ions in a periodic box, with a cut-off on the pair part."""
    corners = np.array(list(itertools.product((0, 1), repeat=3)))
    charges = (-1.0) ** corners.sum(axis=1)
    ions = 2.3 * corners + np.random.default_rng(18).normal(0, 0.2, size=(8, 3))

    def energy(positions, charges):
        box, alpha = SETTINGS["box"], SETTINGS["screening"]
        i, j = np.triu_indices(len(positions), k=1)
        separation = positions[i] - positions[j]
        separation -= box * np.round(separation / box)
        r = np.linalg.norm(separation, axis=1)
        near = r < SETTINGS["cutoff"]
        pairs = np.sum((charges[i] * charges[j])[near] * erfc(alpha * r[near]) / r[near])
        waves = np.array([n for n in itertools.product(range(-1, 2), repeat=3) if any(n)])
        k = 2 * np.pi / box * waves
        k2 = np.einsum("kd,kd->k", k, k)
        structure = np.exp(1j * k @ positions.T) @ charges
        weights = 2 * np.pi / box**3 * np.exp(-k2 / (4 * alpha**2)) / k2
        return pairs + weights @ np.real(structure * np.conj(structure))

    return energy, (ions, charges)


@program
def liquid_activity():
    """Fit of NRTL interaction energies to the activity coefficients of a ternary mixture."""
    rng = np.random.default_rng(19)
    runs = [(rng.dirichlet([3, 3, 3]), 300.0 + 10 * n, rng.uniform(1, 1.6, 3)) for n in range(4)]

    def log_activity(x, tau):
        G = np.exp(-0.3 * tau)
        mean = np.divide(x @ (tau * G), x @ G)
        return mean + np.apply_along_axis(np.sum, 1, x * G / (x @ G) * (tau - mean))

    def misfit(kilojoules):
        energies = np.zeros((3, 3))
        energies[~np.eye(3, dtype=bool)] = constants.kilo * kilojoules
        errors = {
            kelvin: log_activity(x, energies / (constants.R * kelvin)) - np.log(measured)
            for x, kelvin, measured in runs
        }
        return np.sum(np.square(list(errors.values())))

    return misfit, (np.array([1.2, 0.4, 0.8, -0.3, 1.5, 0.6]),)


@program
def batch_reactor():
    """Misfit of the intermediate in a reaction chain that solve_ivp integrates."""
    minutes = np.array([0.5, 1.0, 2.0, 3.0])
    measured = np.array([0.35, 0.47, 0.41, 0.3])
    stoichiometry = np.array([[-1, 0], [1, -2], [0, 1]])

    def misfit(log_rates):
        k = np.exp(log_rates)
        solution = solve_ivp(
            lambda t, c: stoichiometry @ (k * c[:2] ** [1, 2]),
            (0, minutes[-1]),
            [1.0, 0.0, 0.0],
            t_eval=minutes,
            rtol=1e-12,
            atol=1e-13,
        )
        return np.sum((solution.y[1] - measured) ** 2)

    return misfit, (np.log([1.6, 0.3]),)
