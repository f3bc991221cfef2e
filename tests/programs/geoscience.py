"""Hydrology, geophysics and climate: stores with limits, layered media and tabulated curves."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from numpy import linalg as LA
from scipy.integrate import cumulative_trapezoid
from scipy.spatial.distance import cdist

from tests.programs.catalogue import program

MU_0 = 4e-7 * math.pi


@dataclass
class Catchment:
    capacity: float
    shape: float
    recession: float
    melt_rate: float

    @property
    def retention(self):
        return math.exp(-self.recession)


@program
def rainfall_runoff():
    """One minus the Kling-Gupta efficiency of a snow, soil and groundwater bucket model."""
    rng = np.random.default_rng(8)
    rain = rng.gamma(0.6, 8, size=50)
    temperature = np.linspace(-5, 14, 50) + rng.normal(0, 3, size=50)
    gauged = np.convolve(rain, np.ones(5) / 9, mode="same") + 0.3

    def inefficiency(basin, rain, temperature):
        snow, soil, ground = 0.0, 30.0, 5.0
        flows = []
        for water, degrees in zip(rain, temperature, strict=True):
            if degrees < 0:
                snow += water
                water = 0
            else:
                melt = min(snow, basin.melt_rate * degrees)
                snow -= melt
                water += melt
            recharge = water * min(soil / basin.capacity, 1.0) ** basin.shape
            soil = max(soil + water - recharge - 0.2 * max(degrees, 0), 1.0)
            ground += recharge
            flows.append(ground * (1 - basin.retention))
            ground *= basin.retention
        flows = np.asarray(flows)
        r = np.corrcoef(flows, gauged)[0, 1]
        terms = [r, flows.std() / gauged.std(), flows.mean() / gauged.mean()]
        return math.sqrt(sum((term - 1) ** 2 for term in terms))

    return inefficiency, (Catchment(120.0, 1.8, 0.25, 2.7), rain, temperature)


@program
def magnetotelluric_sounding():
    """Apparent resistivity and phase of a layered earth, by impedance recursion from below."""
    survey = SimpleNamespace(
        frequency=np.logspace(-2, 2, 12),
        thickness=[300.0, 800.0, 2500.0],
        resistivity=np.geomspace(30, 120, 12),
        phase=np.full(12, 48.0),
    )

    def misfit(log_resistivity):
        rho = 10**log_resistivity
        omega = 2 * np.pi * survey.frequency
        Z = np.sqrt(1j * omega * MU_0 * rho[-1])
        for layer in reversed(range(len(survey.thickness))):
            intrinsic = np.sqrt(1j * omega * MU_0 * rho[layer])
            t = np.tanh(intrinsic / rho[layer] * survey.thickness[layer])
            Z = intrinsic * (Z + intrinsic * t) / (intrinsic + Z * t)
        apparent = np.absolute(Z) ** 2 / (omega * MU_0)
        residuals = np.hstack(
            [np.log10(apparent / survey.resistivity), (np.angle(Z, deg=True) - survey.phase) / 45]
        )
        return residuals.dot(residuals) + 0.05 * LA.norm(np.ediff1d(log_resistivity), 1)

    return misfit, (np.array([2.1, 1.4, 1.9, 1.2]),)


@program
def borehole_siting():
    """Mean ordinary-kriging variance over a field, as a function of where the boreholes are."""
    east, north = np.meshgrid(np.linspace(0, 1, 5), np.linspace(0, 1, 4))
    targets = np.c_[east.ravel(), north.ravel()]

    def spherical(h, reach=0.8):
        return np.piecewise(h / reach, [h < reach], [lambda u: 1.5 * u - 0.5 * u**3, 1.0])

    def mean_variance(sites):
        n = sites.shape[0]
        ones = np.ones((n, 1))
        system = np.block([[spherical(cdist(sites, sites)), ones], [ones.T, np.zeros((1, 1))]])
        right = np.vstack((spherical(cdist(sites, targets)), np.ones(len(targets))))
        return np.einsum("ij,ij->j", LA.solve(system, right), right).mean()

    return mean_variance, (np.random.default_rng(9).uniform(0.05, 0.95, size=(6, 2)),)


@program
def ice_core_dating():
    """Match of an isotope record to a dated reference, through a depth-to-age curve."""
    depth = np.linspace(0, 100, 41)
    knots = np.array([0.0, 30.0, 65.0, 100.0])
    reference_age = np.linspace(0, 1500, 61)
    reference = np.sin(reference_age / 90) + 0.3 * np.cos(reference_age / 37)
    record = np.sin(depth / 8.5)

    def mismatch(log_accumulation):
        accumulation = np.interp(depth, knots, np.exp(log_accumulation))
        age = 7.0 + cumulative_trapezoid(1 / accumulation, depth, initial=0)
        expected = np.interp(age, reference_age, reference)
        roughness = np.ptp(np.gradient(age, depth))
        return np.average((record - expected) ** 2, weights=np.hanning(41)) + 0.01 * roughness

    return mismatch, (np.log([0.12, 0.1, 0.085, 0.07]),)
