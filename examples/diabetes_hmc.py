"""Sample a Bayesian regression by Hamiltonian Monte Carlo, and plot its credible intervals.

A whole transition compiles as one function: the draws, the leapfrog loop and the acceptance test.
This posterior has a closed form, against which the draws are checked.

The data is 442 diabetes patients, from Efron, Hastie, Johnstone and Tibshirani, "Least Angle
Regression", Annals of Statistics (2004), as bundled with scikit-learn.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from scipy.optimize import minimize
from sklearn.datasets import load_diabetes

import tracejit as tj

WARM_UP, DRAWS = 200, 4000
LEAPFROG_STEPS, STEP_SIZE = 6, 0.3
QUANTILES = [0.025, 0.5, 0.975]
NAMES = ["intercept", "age", "sex", "body mass index", "blood pressure", "total cholesterol"]
NAMES += ["LDL", "HDL", "cholesterol / HDL", "log triglycerides", "blood sugar"]


@tj.grad_jit
def energy(position, x, y):
    """The negative log posterior, with a flat prior on the weights and the log of the noise."""
    weights, log_noise = position[:-1], position[-1]
    return len(y) * log_noise + np.sum((y - x @ weights) ** 2) / (2 * np.exp(2 * log_noise))


@tj.jit
def transition(start, scale, x, y, rng):
    """The next position, and whether it moved. The inverse mass matrix is `scale @ scale.T`."""
    momentum = rng.normal(size=start.shape)
    value, gradient = energy.value_and_grad(start, x, y)
    before = value + momentum @ momentum / 2

    position = start
    for _ in range(LEAPFROG_STEPS):
        momentum = momentum - STEP_SIZE / 2 * gradient @ scale
        position = position + STEP_SIZE * scale @ momentum
        value, gradient = energy.value_and_grad(position, x, y)
        momentum = momentum - STEP_SIZE / 2 * gradient @ scale

    accepted = np.log(rng.uniform()) < before - (value + momentum @ momentum / 2)
    return np.where(accepted, position, start), accepted


def sample(x, y):
    """Draws of the weights. The curvature at the mode undoes their strong correlations."""
    position = minimize(energy.value_and_grad, np.zeros(x.shape[1] + 1), (x, y), jac=True).x
    scale = np.linalg.cholesky(np.linalg.inv(tj.hessian(energy)(position, x, y)))

    rng, draws, moves = np.random.default_rng(0), [], 0
    for _ in range(WARM_UP + DRAWS):
        position, accepted = transition(position, scale, x, y, rng)
        draws.append(position[:-1])
        moves += int(accepted)
    print(f"{moves / len(draws):.0%} of the proposals were accepted")
    return np.array(draws[WARM_UP:])


def exact_posterior(x, y):
    """Each weight follows Student's t around its least-squares estimate."""
    estimate, squares, *_ = np.linalg.lstsq(x, y)
    freedom = x.shape[0] - x.shape[1]
    return stats.t(freedom, estimate, np.sqrt(squares / freedom * np.diag(np.linalg.inv(x.T @ x))))


def plot(sampled, exact, path):
    figure = Figure(layout="constrained")
    axes, rows = figure.subplots(), np.arange(len(NAMES))
    for label, (low, median, high), shift in [("sampled", sampled, -0.15), ("exact", exact, 0.15)]:
        axes.errorbar(
            median, rows + shift, xerr=[median - low, high - median], fmt="o", label=label
        )
    axes.axvline(0, color="grey", linewidth=0.5)
    axes.set_yticks(rows, NAMES)
    axes.invert_yaxis()
    axes.set(title="Diabetes after a year", xlabel="Standardised weight: median and 95% interval")
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", nargs="?", default=Path(tempfile.gettempdir(), "diabetes_hmc.png"))
    path = parser.parse_args().plot

    data = load_diabetes()
    y = stats.zscore(data.target)
    x = np.column_stack([np.ones(len(y)), stats.zscore(data.data)])

    posterior = exact_posterior(x, y)
    sampled = np.quantile(sample(x, y), QUANTILES, axis=0)
    exact = np.array([posterior.ppf(quantile) for quantile in QUANTILES])
    error = np.max(np.abs(sampled - exact) / posterior.std())
    print(f"Every quantile is within {error:.2f} standard deviations of the exact one")
    if not error < 0.25:
        sys.exit("The draws do not follow the posterior.")

    plot(sampled, exact, path)
    print(f"Saved the plot as {path}")


if __name__ == "__main__":
    main()
