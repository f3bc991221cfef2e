"""Evolution, ecology and genomics: recursion over trees, missing data and iteration."""

from collections import namedtuple

import numpy as np
from scipy import special

from tests.programs.catalogue import program

VitalRates = namedtuple("VitalRates", "fertility survival")


@program
def phylogeny():
    """Felsenstein's pruning likelihood of an alignment, by recursion over a tree of nodes."""
    rng = np.random.default_rng(2)
    names = ["human", "chimp", "gorilla", "gibbon"]
    alignment = {name: "".join(rng.choice(list("AACGT"), 20)) for name in names}

    class Node:
        def __init__(self, name, *children):
            self.name, self.children = name, children

        @property
        def is_leaf(self):
            return not self.children

        def partials(self, lengths):
            if self.is_leaf:
                return np.eye(4)[["ACGT".index(base) for base in alignment[self.name]]]
            product = 1.0
            for child in self.children:
                decay = np.exp(-4 * lengths[child.name] / 3)
                P = np.full((4, 4), (1 - decay) / 4)
                P.flat[::5] += decay
                product = product * (child.partials(lengths) @ P)
            return product

    pair = Node("pair", Node("human"), Node("chimp"))
    root = Node("root", pair, Node("gorilla"), Node("gibbon"))

    def nll(lengths):
        return -np.log(root.partials(lengths).mean(axis=1)).sum()

    return nll, ({"human": 0.2, "chimp": 0.3, "gorilla": 0.4, "gibbon": 0.7, "pair": 0.15},)


@program
def site_occupancy():
    """Likelihood of repeated wildlife surveys in which missed visits are NaN."""
    rng = np.random.default_rng(3)
    forest = rng.normal(size=40)
    seen = 1.0 * (rng.random((40, 4)) < 0.5) * (rng.random((40, 1)) < 0.6)
    seen[rng.random(seen.shape) < 0.15] = np.nan

    def nll(beta, seen, forest):
        assert beta.ndim == 1 and len(beta) == 3, "expected three coefficients"
        occupied = special.expit(beta[0] + beta[1] * forest)
        detect = special.expit(beta[2])
        history = np.nanprod(detect**seen * (1 - detect) ** (1 - seen), axis=1)
        likelihood = occupied * history
        never = np.nansum(seen, axis=1) == 0
        likelihood[never] += 1 - occupied[never]
        return -np.log(likelihood).sum()

    return nll, (np.array([0.3, -0.4, 0.1]), seen, forest)


@program
def population_growth():
    """Log growth rate of an age-structured population, by power iteration with a break."""

    def log_growth(rates):
        leslie = np.diag(rates.survival, k=-1)
        leslie[0] = rates.fertility
        ages = np.ones(len(leslie)) / len(leslie)
        for _ in range(500):
            following = leslie.dot(ages)
            growth = following.sum()
            following /= growth
            if np.allclose(following, ages, rtol=0, atol=1e-13):
                break
            ages = following
        else:
            raise RuntimeError("the age distribution did not settle")
        return np.log(growth)

    return log_growth, (VitalRates(np.array([0.6, 1.2, 0.9, 0.3]), np.array([0.6, 0.7, 0.4])),)


@program
def copy_number_hmm():
    """Scaled forward algorithm over negative binomial read counts along a chromosome."""
    rng = np.random.default_rng(4)
    reads = rng.poisson(np.repeat([10, 20, 10, 5], 12))

    class HiddenMarkovModel:
        def __init__(self, transition, emission):
            self.transition, self.emission = transition, emission

        @classmethod
        def from_vector(cls, vector, reads):
            logits, log_means, log_size = np.split(vector, [9, 12])
            mean, size = np.exp(log_means), np.exp(log_size)
            counts = reads[:, np.newaxis]
            ways = special.gammaln(counts + size) - special.gammaln(size)
            ways -= special.gammaln(counts + 1)
            odds = special.xlogy(counts, mean / (mean + size)) - size * np.log1p(mean / size)
            return cls(special.softmax(logits.reshape(3, 3), axis=1), np.exp(ways + odds))

        def scales(self):
            alpha = np.ones(3) / 3
            for row in self.emission:
                alpha = (alpha @ self.transition) * row
                scale = alpha.sum()
                alpha /= scale
                yield scale

    def nll(vector, reads):
        return -sum(map(np.log, HiddenMarkovModel.from_vector(vector, reads).scales()))

    return nll, (np.r_[2 * np.eye(3).ravel(), np.log([6, 11, 18]), 2.5], reads)
