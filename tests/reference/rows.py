"""Maps of rows onto probabilities, in NumPy float64, by sorting or plain bisection."""

import numpy as np
import scipy.special


def _softmax(x):
    p = scipy.special.softmax(x, -1)
    return p, p


def _entmax(x, alpha):
    z = (alpha - 1) * (x - x.max(-1, keepdims=True))
    if alpha == 2:
        descending = -np.sort(-z, -1)
        thresholds = (descending.cumsum(-1) - 1) / np.arange(1, x.shape[-1] + 1)
        p = np.maximum(z - thresholds.max(-1, keepdims=True), 0)
    else:
        low, high = np.full_like(z[..., :1], -1), np.zeros_like(z[..., :1])
        for _ in range(70):
            middle = (low + high) / 2
            p = np.maximum(z - middle, 0) ** (1 / (alpha - 1))
            exceeds_one = p.sum(-1, keepdims=True) > 1
            low, high = np.where(exceeds_one, middle, low), np.where(exceeds_one, high, middle)
    return p, np.where(p > 0, np.where(p > 0, p, 1) ** (2 - alpha), 0)


def value_and_gradient(name, x, cotangent, alpha=1.5):
    """Returns the value, and the two terms whose difference is the gradient."""
    if name == "log_softmax":
        total = cotangent.sum(-1, keepdims=True)
        return scipy.special.log_softmax(x, -1), cotangent, _softmax(x)[0] * total
    if name == "hardmax":
        return np.eye(x.shape[-1])[x.argmax(-1)], 0 * x, 0 * x
    if name == "softmin":
        return value_and_gradient("softmax", -x, -cotangent)
    alpha = {"softmax": 1, "sparsemax": 2, "entmax15": 1.5, "entmax": alpha}[name]
    p, weights = _softmax(x) if alpha == 1 else _entmax(x, alpha)
    mean = (weights * cotangent).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)
    return p, weights * cotangent, weights * mean
