"""Random effects of clusters: how each one's rows differ from the others' in level and in spread.

Rows that follow only the running mean of those before them lose much of the spread between clusters, since an error in
that slope compounds with every row. Rows that are drawn given their cluster's effects do not.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from missdiff.groups.grouping import Panel
from missdiff.schema.variable import Flags, Floats, Variable
from missdiff.transforms.marginal import fit_number
from missdiff.transforms.numeric import NumericTransform

MOST_EFFECTS, FEWEST_GROUPS, LEAST_MEAN_SIZE = 12, 20, 5
LEAST_Z = 3.0  # of the F statistic
TAIL = 1.5  # in normal scores


def draw_effects(scores: Floats, is_number: Flags, panel: Panel, rng: np.random.Generator) -> Floats:
    """(groups, effects): a draw of u from its posterior in y = u + e, with u ~ N(0, B) and e ~ N(0, W).

    y is the `scores`, and the numbers' distances from their cluster's mean, as far as they differ between clusters. The
    cluster's mean in place of u would count its rows' noise twice.
    """
    groups, sizes = len(panel.sizes), panel.sizes[:, None]
    if groups < FEWEST_GROUPS or sizes.mean() < LEAST_MEAN_SIZE:
        return np.empty((groups, 0))
    distances = np.abs(scores - (panel.sums(scores) / sizes)[panel.group])[:, is_number]
    # A few rows lie nearer to their own mean than to their cluster's.
    rows = np.hstack([scores, distances * np.sqrt(sizes / np.maximum(sizes - 1, 1))[panel.group]])
    rows -= rows.mean(0)
    means = panel.sums(rows) / sizes
    residuals = rows - means[panel.group]
    within = residuals.T @ residuals / (len(rows) - groups) + 1e-6 * np.eye(rows.shape[1])
    of_means = (means * sizes).T @ means / (groups - 1)
    ratios = of_means.diagonal() / within.diagonal()
    kept = np.argsort(-ratios, kind="stable")[:MOST_EFFECTS]
    kept = kept[ratios[kept] > 1 + LEAST_Z * (2 / groups) ** 0.5]
    if not len(kept):
        return np.empty((groups, 0))
    # Along these axes W is the identity, and B is diagonal.
    variances, axes = eigh(of_means[kept][:, kept], within[kept][:, kept])
    between = np.maximum(variances - 1, 0) / sizes.mean()
    reliability = sizes * between / (sizes * between + 1)
    drawn = reliability * (means[:, kept] @ axes) + np.sqrt(reliability / sizes) * rng.normal(size=reliability.shape)
    return np.asarray(drawn @ np.linalg.inv(axes))


def transform_of(effect: Floats, rare: int) -> NumericTransform:
    """Normal tails stand in for the most extreme clusters. Cut off there, the spread would shrink by a fifth."""
    inner = fit_number(Variable("effect", "number"), effect, None, rare, most_masses=0).trimmed()
    reach = TAIL * np.ptp(inner.knots) / np.ptp(inner.knot_scores)
    ends = float(inner.knots[0] - reach), float(inner.knots[-1] + reach)
    scores = np.r_[inner.knot_scores[0] - TAIL, inner.knot_scores, inner.knot_scores[-1] + TAIL]
    return replace(inner, knots=np.r_[ends[0], inner.knots, ends[1]], knot_scores=scores, reach=ends, safe=ends)
