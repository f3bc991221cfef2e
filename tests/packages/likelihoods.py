"""Likelihoods inside statsmodels, lifelines and arch."""

import numpy as np

from tests.packages.objectives import objective, regression


@objective("statsmodels", "Logit", "Probit", "Poisson")
def discrete(name):
    import statsmodels.api as sm

    random, x, beta = regression()
    return getattr(sm, name)(random.integers(0, 2, len(x)), x).loglike, beta


@objective("statsmodels", "NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson")
def counts(name):
    import statsmodels.api as sm

    random, x, beta = regression()
    model = getattr(sm, name)(random.poisson(2, len(x)), x)
    model._transparams = False
    return model.loglike, np.append(beta, 0.4)


@objective("statsmodels")
def zero_inflated():
    import statsmodels.api as sm

    random, x, beta = regression()
    return sm.ZeroInflatedPoisson(random.poisson(1, len(x)), x).loglike, np.append(-0.5, beta)


@objective("statsmodels")
def multinomial_logit():
    import statsmodels.api as sm

    random, x, _ = regression()
    return sm.MNLogit(random.integers(0, 3, len(x)), x).loglike, random.normal(size=6) / 3


@objective("statsmodels", "Gaussian", "Gamma", "InverseGaussian", "Tweedie")
def glm(name):
    import statsmodels.api as sm

    random, x, beta = regression()
    options = {"var_power": 1.5, "eql": True} if name == "Tweedie" else {}
    family = getattr(sm.families, name)(sm.families.links.Log(), **options)
    return sm.GLM(random.gamma(2, size=len(x)), x, family).loglike, beta


@objective("statsmodels")
def formula():
    import pandas as pd
    import statsmodels.formula.api as smf

    random, x, _ = regression()
    frame = pd.DataFrame({"y": x[:, 1], "dose": x[:, 2], "arm": random.choice(["a", "b"], len(x))})
    return smf.ols("y ~ dose + C(arm)", frame).loglike, np.array([0.1, -0.2, 0.3])


@objective("statsmodels")
def ordered():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    random, x, _ = regression()
    model = OrderedModel(random.integers(0, 3, len(x)), x[:, 1:], distr="logit")
    return model.loglike, np.array([0.2, -0.1, -0.5, 0.1])


@objective("statsmodels")
def beta_regression():
    from statsmodels.othermod.betareg import BetaModel

    random, x, beta = regression()
    return BetaModel(random.beta(2, 3, len(x)), x).loglike, np.append(beta, 1.2)


@objective("statsmodels")
def proportional_hazards():
    import statsmodels.api as sm

    random, x, beta = regression(30)
    model = sm.PHReg(random.exponential(size=30), x[:, 1:], random.integers(0, 2, 30))
    return model.loglike, beta[1:]


@objective("statsmodels")
def mixed_model():
    import statsmodels.api as sm

    random, x, _ = regression(24)
    model = sm.MixedLM(random.normal(size=24), x, np.arange(24) // 6)
    model.reml, model.cov_pen, model.fe_pen, model._cov_sing = True, None, None, 0
    return model.loglike, np.array([0.8])


@objective("statsmodels")
def autoregression():
    from statsmodels.tsa.ar_model import AutoReg

    return AutoReg(np.random.default_rng(0).normal(size=50), 2).loglike, np.array([0.1, 0.4, -0.2])


@objective("statsmodels")
def state_space():
    import statsmodels.api as sm

    model = sm.tsa.SARIMAX(np.random.default_rng(0).normal(size=50), order=(1, 0, 1))
    return model.loglike, np.array([0.4, 0.2, 1.1])


@objective("statsmodels", "HuberT", "TukeyBiweight")
def robust(name):
    import statsmodels.api as sm

    random, x, beta = regression()
    y, norm = 2 * random.normal(size=len(x)), getattr(sm.robust.norms, name)()
    return lambda b: norm.rho(y - x @ b).sum(), beta


@objective("statsmodels", "ClaytonCopula", "FrankCopula")
def copula(name):
    from statsmodels.distributions.copula import api

    u, family = np.random.default_rng(0).uniform(0.1, 0.9, (30, 2)), getattr(api, name)()
    return lambda p: family.logpdf(u, args=(p[0],)).sum(), np.array([1.7])


@objective("statsmodels")
def autocorrelation():
    from statsmodels.tsa.stattools import acf

    return lambda y: np.sum(acf(y, nlags=4) ** 2), np.random.default_rng(0).normal(size=30)


def survival(rows=40):
    random = np.random.default_rng(1)
    return random.weibull(1.5, rows) + 0.05, random.random(rows) < 0.7


@objective("lifelines", "Weibull", "Exponential", "LogNormal", "LogLogistic", "GeneralizedGamma")
def parametric(name):
    import lifelines

    fitter, (time, seen) = getattr(lifelines, f"{name}Fitter")(), survival()
    point = np.array([1.1, 0.8, 0.6][: len(fitter._fitted_parameter_names)])
    entry, weights = np.zeros(len(time)), np.ones(len(time))
    likelihood = fitter._negative_log_likelihood_right_censoring
    return lambda p: likelihood(p, (time, None), seen, entry, weights), point


@objective("lifelines")
def piecewise():
    from lifelines import PiecewiseExponentialFitter

    fitter, (time, _) = PiecewiseExponentialFitter([0.5, 1.0]), survival()
    return lambda p: fitter._cumulative_hazard(p, time).sum(), np.array([1.0, 0.7, 1.4])


@objective("lifelines", "Weibull", "LogNormal")
def accelerated(name):
    import lifelines

    fitter, (time, _) = getattr(lifelines, f"{name}AFTFitter")(), survival()
    _, x, beta = regression(40)
    first, second = fitter._primary_parameter_name, fitter._ancillary_parameter_name
    designs = {first: x, second: x[:, :1]}

    def loss(p):
        params = {first: p[:3], second: p[3:]}
        hazard = fitter._log_hazard(params, time, designs)
        return np.sum(fitter._cumulative_hazard(params, time, designs) - hazard)

    return loss, np.append(beta, 0.2)


@objective("arch", "Normal", "StudentsT", "SkewStudent", "GeneralizedError")
def innovations(name):
    from arch import univariate

    law, returns = getattr(univariate, name)(), np.random.default_rng(0).normal(size=50)
    shapes = {"Normal": [], "StudentsT": [7], "SkewStudent": [7, -0.2], "GeneralizedError": [1.4]}

    def likelihood(p):
        return law.loglikelihood(p[2:], returns - p[0], np.full(50, p[1]))

    return likelihood, np.array([0.1, 1.2, *shapes[name]])


@objective("arch", "garch", "egarch")
def python_recursion(name):
    from arch.univariate import recursions_python

    returns, bounds = np.random.default_rng(0).normal(size=60), np.tile([1e-6, 1e6], (60, 1))

    def likelihood(p):
        variance = np.zeros(60)
        if name == "garch":
            data = returns**2, np.sign(returns), variance, 1, 0, 1, 60, 1.0, bounds
        else:
            data = returns, variance, 1, 0, 1, 60, 0.0, bounds, *np.zeros((3, 60))
        getattr(recursions_python, f"{name}_recursion")(p, *data)
        return np.sum(np.log(variance) + returns**2 / variance)

    return likelihood, np.array([0.1, 0.1, 0.8])


@objective("arch", "GARCH", "Constant")
def model(volatility):
    from arch import arch_model

    model = arch_model(np.random.default_rng(0).normal(size=80), vol=volatility, rescale=False)
    model.fit(disp="off")
    bounds = model.volatility.variance_bounds(model.resids(np.zeros(1)))
    point = [0.05, 0.1, 0.1, 0.8] if volatility == "GARCH" else [0.05, 1.1]
    return lambda p: model._loglikelihood(p, np.zeros(80), 1.0, bounds), np.array(point)
