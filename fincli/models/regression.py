"""A linear fit for targets that are nearly all noise."""

import numpy as np

EVIDENCE = 2.0
"""A feature enters the fit only if its squared t-statistic is over this."""


def sparse_regression(inputs: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Least-squares weights [F] for inputs [n, F], each shrunk by its own evidence.

    Automatic relevance determination: every weight has a Gaussian prior whose width maximises the
    marginal likelihood, so one that the data does not support goes to 0.
    """
    noise = target.var() or 1.0
    gram, moment = inputs.T @ inputs / noise, inputs.T @ target / noise
    prior = np.full(inputs.shape[1], 0.01)
    for _ in range(200):
        covariance = np.linalg.inv(gram + np.diag(1 / prior))
        weights = covariance @ moment
        determined = 1 - covariance.diagonal() / prior
        prior = np.maximum(weights**2 / np.maximum(EVIDENCE * determined, 1e-9), 1e-12)
    return weights
