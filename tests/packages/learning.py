"""Objectives, metrics and predictions inside scikit-learn, and filters in FilterPy and pykalman."""

import copy

import numpy as np

from tests.packages.objectives import objective, regression


@objective("sklearn", "RBF", "Matern", "RationalQuadratic", "ExpSineSquared")
def marginal_likelihood(name):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    x = np.linspace(0, 3, 15)[:, None]
    kernel = 1.0 * getattr(kernels, name)() + kernels.WhiteKernel(0.3)
    process = GaussianProcessRegressor(kernel, optimizer=None).fit(x, np.sin(x[:, 0]))
    return process.log_marginal_likelihood, kernel.theta + 0.1


@objective(
    "sklearn", "mean_squared_error", "mean_absolute_error", "r2_score", "mean_gamma_deviance"
)
def metric(name):
    from sklearn import metrics

    random, x, beta = regression()
    y, score = random.gamma(2, size=len(x)), getattr(metrics, name)
    return lambda b: score(y, np.exp(x @ b)), beta


@objective("sklearn", "log_loss", "brier_score_loss")
def probability_metric(name):
    from sklearn import metrics

    random, x, beta = regression()
    y, score = random.integers(0, 2, len(x)), getattr(metrics, name)
    return lambda b: score(y, 1 / (1 + np.exp(-x @ b))), beta


@objective("sklearn", "rbf_kernel", "cosine_similarity", "euclidean_distances")
def pairwise(name):
    from sklearn.metrics import pairwise

    _, x, _ = regression(8)
    return lambda points: getattr(pairwise, name)(points, x).sum(), x[:3] + 0.3


@objective("sklearn", "Ridge", "KernelRidge", "MLPRegressor", "GaussianProcessRegressor", "SVR")
def predict(name):
    from sklearn.utils import all_estimators

    random, x, _ = regression(30)
    model = dict(all_estimators("regressor"))[name]()
    if name == "MLPRegressor":
        model.set_params(hidden_layer_sizes=5, activation="tanh", max_iter=20, random_state=0)
    if name == "GaussianProcessRegressor":
        model.set_params(optimizer=None, alpha=0.1)
    model.fit(x, random.normal(size=30))
    return lambda points: np.sum(model.predict(points) ** 2), x[:4] + 0.2


@objective("sklearn")
def pipeline():
    from sklearn import decomposition, linear_model, pipeline, preprocessing

    random, x, _ = regression(40, 4)
    steps = preprocessing.StandardScaler(), decomposition.PCA(2), linear_model.LogisticRegression()
    model = pipeline.make_pipeline(*steps).fit(x, random.integers(0, 2, 40))
    return lambda points: np.log(model.predict_proba(points)[:, 1]).sum(), x[:4] + 0.2


@objective("sklearn")
def mixture():
    from sklearn.mixture import GaussianMixture

    x = regression(40)[1][:, 1:]
    return GaussianMixture(2, random_state=0).fit(x).score, x[:5] + 0.2


@objective("sklearn")
def covariance():
    from sklearn.covariance import empirical_covariance, log_likelihood

    x = regression(40)[1][:, 1:]
    return lambda a: log_likelihood(empirical_covariance(x), a @ a.T), np.eye(2) + 0.2


READINGS = np.cumsum(np.random.default_rng(2).normal(size=8))


@objective("filterpy")
def kalman():
    from filterpy.common import Q_discrete_white_noise
    from filterpy.kalman import KalmanFilter

    def likelihood(p):
        f, total = KalmanFilter(2, 1), 0.0
        f.F, f.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
        f.Q, f.R = Q_discrete_white_noise(2, 1.0, p[0]), np.array([[p[1]]])
        for z in READINGS:
            f.predict()
            f.update(z)
            total += f.log_likelihood
        return total

    return likelihood, np.array([0.3, 0.8])


@objective("filterpy")
def unscented():
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    def misfit(p):
        points, total = MerweScaledSigmaPoints(2, 0.5, 2, 1), 0.0
        move = lambda x, dt: np.array([x[0] + dt * x[1], x[1] - dt * p[0] * np.sin(x[0])])
        f = UnscentedKalmanFilter(2, 1, 0.5, lambda x: x[:1], move, points)
        f.R *= p[1]
        for z in READINGS[:4]:
            f.predict()
            f.update([z])
            total += f.y[0] ** 2
        return total

    return misfit, np.array([0.3, 0.8])


@objective("filterpy")
def g_h():
    from filterpy.gh import GHFilter

    def misfit(p):
        estimates = GHFilter(0.0, 0.0, 1.0, p[0], p[1]).batch_filter(READINGS)
        return np.sum((estimates[:-1, 0] - READINGS) ** 2)

    return misfit, np.array([0.5, 0.1])


@objective("pykalman", "loglikelihood", "filter", "smooth")
def linear(method):
    from pykalman import KalmanFilter

    template = KalmanFilter(observation_matrices=[[1.0]])

    def loss(p):
        f = copy.copy(template)
        f.transition_matrices, f.transition_covariance = p[:1, None], p[1:, None]
        result = getattr(f, method)(READINGS)
        return result if method == "loglikelihood" else np.sum(result[0] ** 2)

    return loss, np.array([0.9, 0.6])
