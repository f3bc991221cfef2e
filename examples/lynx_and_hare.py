"""Fit the Lotka-Volterra equations to counts of hare and lynx pelts, and plot the fit.

The model is a plain call of SciPy's `odeint`. tracejit differentiates through it, and gives
`least_squares` the Jacobian.

The data is the pelts that the Hudson's Bay Company collected from 1900 to 1920, as tabulated in
P. Howard, "Modeling Basics" (Texas A&M University, 2009). The numbers are taken from
knitr/lotka-volterra/hudson-bay-lynx-hare.csv in https://github.com/stan-dev/example-models.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import odeint
from scipy.optimize import least_squares

import tracejit as tj

YEARS = np.arange(1900.0, 1921.0)
# Thousands of pelts, seven years to a row.
HARE = [
    [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1],
    [21.4, 22.0, 25.4, 27.1, 40.3, 57.0, 76.6],
    [52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7],
]
LYNX = [
    [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0],
    [13.0, 8.3, 9.1, 7.4, 8.0, 12.3, 19.5],
    [45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6],
]
PELTS = np.column_stack([np.ravel(HARE), np.ravel(LYNX)])
GUESS = {
    "hare births": 0.6,
    "predation": 0.03,
    "lynx deaths": 0.6,
    "lynx births": 0.02,
    "hares in 1900": 30.0,
    "lynxes in 1900": 4.0,
}


def change(state, _, hare_births, predation, lynx_deaths, lynx_births):
    hare, lynx = state
    return [(hare_births - predation * lynx) * hare, (lynx_births * hare - lynx_deaths) * lynx]


def populations(log_parameters, years):
    """Logarithms keep the four rates and the two starting sizes positive."""
    parameters = np.exp(log_parameters)
    return odeint(change, parameters[4:], years, args=tuple(parameters[:4]))


def residuals(log_parameters):
    return np.log(populations(log_parameters, YEARS) / PELTS).ravel()


def plot(log_parameters, path):
    figure = Figure(layout="constrained")
    axes, years = figure.subplots(), np.linspace(YEARS[0], YEARS[-1], 400)
    curves = populations(log_parameters, years)
    for column, name in enumerate(["hare", "lynx"]):
        axes.plot(YEARS, PELTS[:, column], "o", color=f"C{column}", label=f"{name}, counted")
        axes.plot(years, curves[:, column], color=f"C{column}", label=f"{name}, fitted")
    axes.set(title="Hudson's Bay Company", ylabel="Thousands of pelts", xticks=YEARS[::5])
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", nargs="?", default=Path(tempfile.gettempdir(), "lynx_and_hare.png"))
    path = parser.parse_args().plot

    start = np.log(list(GUESS.values()))
    fit = least_squares(tj.jit(residuals), start, tj.jacobian(residuals))
    for name, value in zip(GUESS, np.exp(fit.x), strict=True):
        print(f"{name:15}{value:8.4f}")
    print(f"Root mean square of the residuals: {np.mean(fit.fun**2) ** 0.5:.3f}")
    if not np.allclose(fit.x, least_squares(residuals, start, diff_step=1e-5).x, atol=1e-2):
        sys.exit("SciPy's own solver, with finite differences, finds another fit.")

    plot(fit.x, path)
    print(f"Saved the plot as {path}")


if __name__ == "__main__":
    main()
