"""Clinical statistics, psychometrics and neuroscience: risk sets, cut points and spike trains."""

from functools import cached_property

import numpy as np
import scipy.special
import scipy.stats as st

from tests.programs.catalogue import program


@program
def proportional_hazards():
    """Cox's partial likelihood, with risk sets from a reversed running sum."""
    rng = np.random.default_rng(14)

    def nll(beta, X, months, died):
        order = np.argsort(-months)
        X, died = X[order], died[order].astype(bool)
        eta = np.matmul((X - X.mean(axis=0)) / X.std(axis=0), beta)
        at_risk = np.logaddexp.accumulate(eta)
        return -(eta - at_risk)[np.where(died)[0]].sum() / np.count_nonzero(died)

    data = rng.normal(size=(50, 3)), rng.exponential(20, size=50), rng.integers(2, size=50)
    return nll, (np.array([0.4, -0.2, 0.1]), *data)


@program
def pain_scores():
    """Ordered probit regression whose outer cut points are infinite."""
    rng = np.random.default_rng(15)
    dose, score = rng.normal(size=60), rng.integers(0, 4, size=60)

    def nll(params):
        cuts = np.concatenate(([-np.inf, params[1]], params[1] + np.exp(params[2:]).cumsum()))
        cuts = np.append(cuts, np.inf)
        latent = params[0] * dose
        mass = st.norm.cdf(cuts[score + 1] - latent) - st.norm.cdf(cuts.take(score), loc=latent)
        return -np.log(mass + 1e-300).sum()

    return nll, (np.array([0.5, -0.8, -0.3, -0.1]),)


@program
def hospital_meta_analysis():
    """Log posterior of a hierarchical model of death rates, with frozen priors."""
    operations = np.array([47, 148, 119, 210, 96, 61])
    deaths = np.array([1, 16, 7, 12, 9, 2])
    priors = {"mean": st.beta(2, 18), "strength": st.gamma(a=2.0, scale=20.0)}

    def log_posterior(p):
        total = sum(prior.logpdf(p[name]) for name, prior in priors.items())
        rates = scipy.special.expit(p["logits"])
        a, b = p["mean"] * p["strength"], (1 - p["mean"]) * p["strength"]
        total += st.beta.logpdf(rates, a, b).sum()
        total += st.t.logpdf(p["logits"], df=4, loc=-2.5, scale=2).sum()
        return total + st.binom.logpmf(deaths, operations, rates).sum()

    return log_posterior, ({"mean": 0.08, "strength": 30.0, "logits": np.linspace(-3, -2, 6)},)


@program
def factor_analysis():
    """Maximum-likelihood discrepancy of a two-factor model of questionnaire items."""
    rng = np.random.default_rng(16)
    answers = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 5)) + rng.normal(size=(80, 5))

    class Model:
        items, factors = 5, 2

        def __init__(self, vector):
            self.vector = vector

        @cached_property
        def loadings(self):
            free = np.tril_indices(self.items, m=self.factors)
            loadings = np.zeros((self.items, self.factors))
            loadings[free] = self.vector[: -self.items]
            return loadings

        def implied(self):
            return self.loadings @ self.loadings.T + np.diagflat(np.exp(self.vector[-self.items :]))

    def discrepancy(vector, answers):
        sample, implied = np.cov(answers.T), Model(vector).implied()
        sign, logdet = np.linalg.slogdet(implied)
        if sign <= 0:
            return 1e10
        return logdet + np.trace(np.linalg.solve(implied, sample)) - np.linalg.slogdet(sample)[1]

    return discrepancy, (0.6 * rng.normal(size=14), answers)


@program
def spike_train_glm():
    """Poisson likelihood of a neuron with a stimulus filter and a refractory history."""
    rng = np.random.default_rng(17)
    stimulus = rng.normal(size=120)
    times = np.sort(rng.uniform(0, 1.2, size=35))

    def nll(params, stimulus, times):
        field, (bias, depth, tau) = params[:-3], params[-3:]
        spikes, _ = np.histogram(times, bins=np.linspace(0, 1.2, 121))
        history = np.insert(-depth * np.exp(-np.arange(6) / tau), 0, 0.0)
        drive = np.convolve(stimulus, field)[: stimulus.size] + bias
        drive += np.convolve(spikes, history, "full")[:120]
        return -st.poisson.logpmf(spikes, np.log1p(np.exp(drive))).sum()

    return nll, (np.array([0.1, 0.5, 0.3, -0.2, -0.1, -1.0, 1.5, 2.0]), stimulus, times)
