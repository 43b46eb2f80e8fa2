"""entmax of one row in mpmath, by bisection for its threshold. Tied logits are summed once."""

import mpmath
import numpy as np


def compute_value_and_gradient(x, cotangent, alpha):
    """Returns the probabilities, their gradient, and the largest term of that gradient."""
    logits, inverse_indices, counts = np.unique(
        x.astype(np.float64), return_inverse=True, return_counts=True
    )
    # p = 1e-10 is the power of a base of 1e-10^(alpha - 1), so precision scales with alpha.
    mp = mpmath.mp.clone()
    mp.prec = 100 + int(34 * (alpha - 1))
    a = mp.mpf(alpha) - 1
    gaps = [mp.mpf(logit) - logits[-1] for logit in logits]

    def compute_probabilities(offset):
        return [(a * gap + offset) ** (1 / a) if a * gap + offset > 0 else mp.zero for gap in gaps]

    def sum_with_counts(terms):
        return mp.fdot(terms, counts.tolist())

    if alpha == 1:
        p = [mp.exp(gap) for gap in gaps]
        p = [weight / sum_with_counts(p) for weight in p]
    else:
        low, high = mp.zero, mp.one
        for _ in range(mp.prec):
            middle = (low + high) / 2
            low, high = (
                (low, middle)
                if sum_with_counts(compute_probabilities(middle)) > 1
                else (middle, high)
            )
        p = compute_probabilities(low)
    s = [q ** (1 - a) if q > 0 else mp.zero for q in p]
    cotangent_sums = np.bincount(inverse_indices, cotangent.astype(np.float64)).tolist()
    mean = mp.fdot(s, cotangent_sums) / sum_with_counts(s)
    p, s = (np.array(part, np.float64)[inverse_indices] for part in (p, s))
    # Subtract `mean` as high and low parts, since it nearly cancels the cotangent where s is huge.
    gradient = s * ((cotangent.astype(np.float64) - float(mean)) - float(mean - float(mean)))
    return p, gradient, abs(s * cotangent).max()
