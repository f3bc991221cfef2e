"""Quantum mechanics: complex states, Kronecker products and Hermitian eigenproblems."""

import cmath
from functools import reduce

import numpy as np
import scipy.linalg as sla

from tests.programs.catalogue import program

IDENTITY = np.eye(2)
PAULI = {
    "x": np.array([[0, 1], [1, 0]], dtype=complex),
    "y": np.array([[0, -1j], [1j, 0]]),
    "z": np.diag([1.0, -1.0]),
}


@program
def variational_circuit():
    """Energy of a three-qubit Ising chain in the state that a layered circuit prepares."""
    qubits = 3

    def on_sites(operators):
        return reduce(np.kron, [operators.get(site, IDENTITY) for site in range(qubits)])

    hamiltonian = sum(on_sites({i: PAULI["z"], i + 1: PAULI["z"]}) for i in range(qubits - 1))
    hamiltonian = hamiltonian + 0.7 * sum(on_sites({i: PAULI["x"]}) for i in range(qubits))

    def rotation(axis, angle):
        return np.cos(angle / 2) * IDENTITY - 1j * np.sin(angle / 2) * PAULI[axis]

    def energy(angles):
        psi = np.zeros((2,) * qubits, dtype=complex)
        psi[0, 0, 0] = 1
        for layer in angles:
            for site, (tilt, turn) in enumerate(layer):
                gate = rotation("z", turn) @ rotation("y", tilt)
                psi = np.moveaxis(np.tensordot(gate, psi, axes=(1, site)), 0, site)
            psi[1, 1, :] *= -1
            psi[:, 1, 1] *= -1
        psi = psi.flatten()
        return np.vdot(psi, hamiltonian @ psi).real

    return energy, (np.random.default_rng(0).uniform(-2, 2, (2, qubits, 2)),)


@program
def pulse_shaping():
    """Infidelity of a NOT gate made by piecewise-constant drives on a detuned qubit."""

    def infidelity(drive, target, duration=2.0, detuning=0.4):
        dt = duration / drive.shape[1]
        U = np.identity(2, dtype=np.complex128)
        for in_phase, quadrature in drive.T:
            H = detuning * PAULI["z"] + in_phase * PAULI["x"] + quadrature * PAULI["y"]
            U = sla.expm(-1j * dt * H).dot(U)
        overlap = np.trace(target.conj().T @ U) / 2
        return 1 - abs(overlap) ** 2 + 1e-3 * np.square(drive).sum()

    return infidelity, (np.random.default_rng(1).normal(0.4, 0.3, (2, 6)), PAULI["x"])


@program
def band_structure():
    """Misfit of a three-band tight-binding chain to reference bands."""
    momenta = np.linspace(0.1, 3.0, 7)
    reference = np.column_stack([-1.5 - np.cos(momenta), 0.2 * momenta, 2 + np.cos(momenta)])

    def bloch(k, onsite, hopping):
        H = np.zeros((3, 3), complex)
        H[0, 1], H[1, 2] = hopping[:2]
        H[2, 0] = hopping[2] * cmath.exp(1j * k)
        H += H.conj().T
        np.fill_diagonal(H, onsite)
        return H

    def misfit(params):
        bands = np.array([np.linalg.eigvalsh(bloch(k, **params)) for k in momenta])
        return np.linalg.norm(bands - reference, "fro")

    return misfit, ({"onsite": np.array([-1.0, 0.1, 1.2]), "hopping": np.array([0.9, 0.6, 0.4])},)


@program
def wave_packet_steering():
    """Probability left behind a barrier after split-operator steps of a wave packet."""
    x, dx = np.linspace(-8, 8, 64, endpoint=False, retstep=True)
    k = 2 * np.pi * np.fft.fftfreq(x.size, d=dx)

    def left_behind(coefficients):
        potential = np.polyval(coefficients, x / 4) * np.exp(-(x**2) / 4)
        half_kick = np.exp(-0.5j * 0.1 * potential)
        psi = np.exp(-((x + 3) ** 2) + 2j * x)
        psi /= np.sqrt(np.trapezoid(np.abs(psi) ** 2, x))
        for _ in range(15):
            psi *= half_kick
            psi = np.fft.ifft(np.exp(-0.5j * 0.1 * k**2) * np.fft.fft(psi))
            psi *= half_kick
        density = (psi * psi.conjugate()).real
        return density[x < 0].sum() * dx

    return left_behind, (np.array([0.5, -0.3, 1.2]),)
