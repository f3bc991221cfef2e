"""Economics and finance: grouped choices, lattices, order statistics and filters."""

import math
from dataclasses import dataclass, field
from enum import Enum
from functools import partial

import numpy as np
from scipy.stats import norm

from tests.programs.catalogue import program


@program
def transport_choice():
    """Conditional logit on a long table in which travellers face different numbers of options."""
    rng = np.random.default_rng(5)
    options = rng.integers(2, 6, size=30)
    table = {
        "traveller": np.repeat(np.arange(30), options),
        "cost": rng.uniform(1, 8, options.sum()),
        "minutes": rng.uniform(5, 60, options.sum()),
        "chosen": np.zeros(options.sum(), dtype=bool),
    }
    table["chosen"][np.cumsum(options) - 1] = True

    def nll(taste, table):
        utility = sum(weight * table[column] for column, weight in taste.items())
        totals = np.zeros(30)
        np.add.at(totals, table["traveller"], np.exp(utility))
        share = np.exp(utility) / totals[table["traveller"]]
        spend = np.bincount(table["traveller"], weights=share * table["cost"], minlength=30)
        return -np.log(share[table["chosen"]]).sum() + 0.1 * spend.std(ddof=1)

    return nll, ({"cost": -0.3, "minutes": -0.04}, table)


class Right(Enum):
    CALL = 1
    PUT = -1


@dataclass(frozen=True)
class Option:
    right: Right
    strike: float
    expiry: float
    quote: float


@program
def volatility_smile():
    """Black-Scholes pricing errors of a book of options under a quadratic smile."""
    book = [
        Option(Right.PUT, 90.0, 0.5, 2.1),
        Option(Right.PUT, 100.0, 0.5, 5.2),
        Option(Right.CALL, 105.0, 1.0, 7.0),
        Option(Right.CALL, 120.0, 1.0, 2.4),
    ]

    def price(option, smile, *, spot, rate):
        level, skew, curvature = smile
        moneyness = math.log(option.strike / spot)
        sigma = max(level + skew * moneyness + curvature * moneyness**2, 0.01)
        spread = sigma * math.sqrt(option.expiry)
        d1 = (rate * option.expiry - moneyness) / spread + spread / 2
        sign = 1 if option.right is Right.CALL else -1
        discounted = option.strike * math.exp(-rate * option.expiry)
        return sign * (spot * norm.cdf(sign * d1) - discounted * norm.cdf(sign * (d1 - spread)))

    def error(smile, spot):
        model = partial(price, smile=smile, spot=spot, rate=0.02)
        return float(np.mean([(model(option) - option.quote) ** 2 for option in book]))

    return error, (np.array([0.22, -0.1, 0.4]), 100.0)


@program
def american_put():
    """Price of an American put on a binomial lattice that shrinks by a node at each step."""

    def price(market, strike=103.0, steps=12):
        spot, sigma, rate = market["spot"], market["sigma"], market["rate"]
        up = np.exp(sigma * np.sqrt(1 / steps))
        p = (np.exp(rate / steps) - 1 / up) / (up - 1 / up)
        if not 0 < p < 1:
            raise ValueError(f"no risk-neutral measure: p = {p:.3f}")
        prices = spot * up ** np.arange(-steps, steps + 1, 2)
        values = (strike - prices).clip(min=0)
        while len(values) > 1:
            prices = prices[:-1] * up
            values = np.exp(-rate / steps) * (p * values[1:] + (1 - p) * values[:-1])
            np.maximum(values, strike - prices, out=values)
        return values.item()

    return price, ({"spot": 100.0, "sigma": 0.25, "rate": 0.04},)


@program
def portfolio_tail_risk():
    """Expected shortfall, worst drawdown and variance of a long-only portfolio."""
    returns = 0.01 * np.random.default_rng(6).standard_t(4, size=(90, 5))

    def risk(scores, returns):
        weights = np.exp(scores)
        weights /= weights.sum()
        daily = returns @ weights
        shortfall = -daily[daily <= np.percentile(daily, 10)].mean()
        wealth = np.cumprod(1 + daily)
        drawdown = np.max(1 - wealth / np.maximum.accumulate(wealth))
        variance = weights @ np.cov(returns, rowvar=False) @ weights
        return shortfall + 0.2 * drawdown + 50 * variance - np.median(daily)

    return risk, (np.array([0.3, -0.2, 0.0, 0.5, -0.6]), returns)


@dataclass
class Filter:
    transition: np.ndarray
    process_noise: np.ndarray
    noise: float
    state: np.ndarray = field(default_factory=lambda: np.zeros(2))
    covariance: np.ndarray = field(default_factory=lambda: 10 * np.eye(2))
    loglik: float = 0.0

    def predict(self):
        self.state = self.transition @ self.state
        self.covariance = self.transition @ self.covariance @ self.transition.T
        self.covariance += self.process_noise

    def update(self, measured):
        H = np.array([[1.0, 0.0]])
        innovation = measured - H @ self.state
        S = H @ self.covariance @ H.T + self.noise
        gain = self.covariance @ H.T @ np.linalg.inv(S)
        self.state += gain @ innovation
        self.covariance = (np.eye(2) - gain @ H) @ self.covariance
        self.loglik -= 0.5 * (np.log(np.linalg.det(S)) + innovation[0] ** 2 / S[0, 0])


@program
def output_trend():
    """Kalman likelihood of a damped local trend, skipping quarters with no figure."""
    output = np.cumsum(np.random.default_rng(7).normal(0.4, 0.6, size=30))
    output[[7, 8, 21]] = np.nan

    def nll(theta, output):
        *variances, noise = np.exp(theta[1:])
        kalman = Filter(np.array([[1, 1], [0, np.tanh(theta[0])]]), np.diag(variances), noise)
        for figure in output:
            kalman.predict()
            if np.isnan(figure):
                continue
            kalman.update(figure)
        return -kalman.loglik

    return nll, (np.array([1.2, -1.0, -3.0, -1.5]), output)
