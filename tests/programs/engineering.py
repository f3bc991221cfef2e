"""Circuits, robots, pipes and wings: class hierarchies, operators and elementwise solvers."""

import itertools
import math
from abc import ABC, abstractmethod
from math import cos, log10, pi, sin, sqrt

import numpy as np

from tests.programs.catalogue import program


class Element(ABC):
    @abstractmethod
    def impedance(self, omega): ...

    def __add__(self, other):
        return Network(lambda a, b: a + b, self, other)

    def __or__(self, other):
        return Network(lambda a, b: a * b / (a + b), self, other)


class Network(Element):
    def __init__(self, combine, *parts):
        self.combine, self.parts = combine, parts

    def impedance(self, omega):
        return self.combine(*(part.impedance(omega) for part in self.parts))


class Resistor(Element):
    def __init__(self, ohms):
        self.ohms = ohms

    def impedance(self, omega):
        return self.ohms * np.ones_like(omega, dtype=complex)


class ConstantPhase(Resistor):
    def __init__(self, admittance, exponent):
        super().__init__(1 / admittance)
        self.exponent = exponent

    def impedance(self, omega):
        return super().impedance(omega) / (1j * omega) ** self.exponent


@program
def battery_impedance():
    """Fit of a Randles circuit, assembled with overloaded operators, to an impedance spectrum."""
    omega = np.logspace(-1, 4, 25)
    measured = 0.5 + 2 / (1 + 0.02j * omega) + 0.3 / np.sqrt(1j * omega)

    def misfit(p, omega, measured):
        diffusion = Resistor(p[1]) + ConstantPhase(p[2], 0.5)
        cell = Resistor(p[0]) + (diffusion | ConstantPhase(p[3] / 100, p[4]))
        error = (cell.impedance(omega) - measured) / np.abs(measured)
        return np.sum(error.real**2 + error.imag**2)

    return misfit, ([0.6, 1.7, 2.8, 1.3, 0.9], omega, measured)


@program
def arm_inverse_kinematics():
    """Distance of a four-joint arm's tool from a pose, with penalties at the joint limits."""
    links = [(0.0, pi / 2, 0.3), (0.5, 0.0, 0.0), (0.4, 0.0, 0.0), (0.1, -pi / 2, 0.05)]

    def joint(theta, a, alpha, d):
        T = np.eye(4)
        T[:3, :3] = [
            [cos(theta), -sin(theta) * cos(alpha), sin(theta) * sin(alpha)],
            [sin(theta), cos(theta) * cos(alpha), -cos(theta) * sin(alpha)],
            [0, sin(alpha), cos(alpha)],
        ]
        T[:3, 3] = a * cos(theta), a * sin(theta), d
        return T

    def cost(q, goal):
        q = np.atleast_1d(np.asarray(q, dtype=float))
        tool = np.linalg.multi_dot([joint(q[i], *link) for i, link in enumerate(links)])
        reach = math.dist(tool[:3, 3], goal)
        tilt = math.acos(np.clip((tool[:3, :3].trace() - 1) / 2, -1, 1))
        limits = sum((abs(angle) - 1.0) ** 2 for angle in q if abs(angle) > 1.0)
        return reach + 0.1 * math.degrees(tilt) / 90 + limits

    return cost, (np.array([0.4, 1.2, -0.7, 0.3]), (0.5, 0.3, 0.6))


@program
def pipeline_sizing():
    """Pumping plus steel cost of pipes in series, solving Colebrook's equation for each."""

    def friction(reynolds, roughness):
        if reynolds < 2300:
            return 64 / reynolds
        f, previous = 0.02, math.inf
        while abs(f - previous) > 1e-15:
            previous = f
            f = (-2 * log10(roughness / 3.7 + 2.51 / (reynolds * sqrt(f)))) ** -2
        return f

    def cost(diameters, lengths, flows):
        head = 0
        for i in range(diameters.size):
            speed = flows[i] / (pi * diameters[i] ** 2 / 4)
            f = friction(speed * diameters[i] / 1e-6, 5e-5 / diameters[i])
            head += f * lengths[i] / diameters[i] * pow(speed, 2) / (2 * 9.81)
        return head + 0.1 * np.inner(lengths, diameters**1.5)

    return cost, (np.array([0.3, 0.22, 0.15]), [400, 250, 120], np.array([0.12, 0.05, 1e-4]))


@program
def cooling_fin():
    """Heat lost by a tapered fin, with the tridiagonal system solved by Thomas's algorithm."""

    def thomas(lower, diagonal, upper, right):
        diagonal, right = diagonal.copy(), np.array(right)
        for i in range(1, len(right)):
            factor = lower[i - 1] / diagonal[i - 1]
            diagonal[i] -= factor * upper[i - 1]
            right[i] -= factor * right[i - 1]
        x = np.empty_like(right)
        x[-1] = right[-1] / diagonal[-1]
        for i in range(len(right) - 2, -1, -1):
            x[i] = (right[i] - upper[i] * x[i + 1]) / diagonal[i]
        return x

    def heat(thickness):
        conductance = 40 * np.array([2 * a * b / (a + b) for a, b in itertools.pairwise(thickness)])
        diagonal = conductance + np.append(conductance[1:], 0) + 0.5
        right = np.zeros_like(diagonal)
        right[0] = 80 * conductance[0]
        return 0.5 * thomas(-conductance[1:], diagonal, -conductance[1:], right).sum()

    return heat, (np.linspace(1.0, 0.3, 16),)


@program
def wing_twist():
    """Induced drag at a required lift, from Prandtl's lifting line."""

    class Wing:
        __slots__ = ("orders", "span", "stations")

        def __init__(self, span, count):
            self.span = span
            self.stations = np.linspace(0, np.pi / 2, count + 1)[1:]
            self.orders = np.arange(1, 2 * count, 2)

        def __call__(self, design):
            chord, twist = design
            mu = np.pi * chord / (2 * self.span)
            modes = np.sin(np.multiply.outer(self.stations, self.orders))
            matrix = modes * (1 + np.outer(mu / np.sin(self.stations), self.orders))
            A, *_ = np.linalg.lstsq(matrix, mu * np.radians(twist), rcond=None)
            aspect = self.span / np.mean(chord)
            lift, drag = np.pi * aspect * A[0], np.pi * aspect * (self.orders * A**2).sum()
            return drag + (lift - 0.5) ** 2

    return Wing(10.0, 6), ((np.linspace(0.7, 1.4, 6), np.linspace(2.0, 5.0, 6)),)
