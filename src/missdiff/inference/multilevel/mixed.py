"""A Bayesian mixed regression, with one Gibbs chain for each member. Rows are on the last axis, group after group.

    η = Xβ + Zu,  u_g = α ∘ ξ_g,  ξ_g ~ N(0, Ω),  Ω ~ IW(q + 1, I),  α ~ N(0, I),  β ~ N(0, 25 I),  p(σ²) ∝ 1 / σ²

The redundant α is parameter expansion (Gelman 2006). It gives each standard deviation a heavy-tailed prior that is flat
near zero, and keeps a chain from sticking there.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_expit

from missdiff.schema.variable import Floats, Indices

type Likelihood = Literal["normal", "logistic", "poisson", "negative binomial"]

PRIOR_PRECISION = 1 / 25
FIRST_SD = 0.3
LEAST_VARIANCE = 1e-8


class Response(NamedTuple):
    """Each of shape (members, rows). A row that is not to be fitted has a weight of 0, and any finite value."""

    value: Floats
    weight: Floats
    offset: Floats | float = 0.0


class _Sums(NamedTuple):
    """Weighted cross-products, in which V is X with the response as one more column."""

    vv: Floats  # (members, p + 1, p + 1)
    zv: Floats  # (members, groups, q, p + 1)
    zz: Floats  # (members, groups, q, q)


class MixedRegression:
    """The current draw of the parameters. A step replaces arrays and changes none, so a shallow copy is a new chain.

    Attributes:
        slopes: β, of shape (members, p).
        effects: u, of shape (members, groups, q).
        variance: σ², of shape (members, 1). It is 1 unless the likelihood is normal.
        dispersion: φ, of shape (members, 1), where a count of mean μ has the variance μ + φ μ².
        predictor: η, of shape (members, rows).
    """

    slopes: Floats
    effects: Floats
    predictor: Floats
    _anchor: Floats

    def __init__(self, likelihood: Likelihood, members: int, starts: Indices, random: int) -> None:
        """`starts` has each group's first row, and `random` is q."""
        self.likelihood, self.starts = likelihood, starts
        self.variance, self.dispersion = np.ones((members, 1)), np.full((members, 1), LEAST_VARIANCE)
        self._alpha = np.full((members, random), FIRST_SD)
        self._omega_inverse = np.tile(np.eye(random), (members, 1, 1))

    @property
    def random_precision(self) -> Floats:
        """The inverse of the covariance of u: (members, q, q)."""
        precision: Floats = self._omega_inverse / (self._alpha[:, :, None] * self._alpha[:, None])
        return precision

    def update(self, x: Floats, z: Floats, response: Response, steps: int, rng: np.random.Generator) -> None:
        """Gibbs steps, given designs of shape (members, p, rows) and (members, q, rows)."""
        is_normal = self.likelihood == "normal"
        # A normal regression's sums serve all its steps. The others' weights change with each.
        for _ in range(1 if is_normal else steps):
            sums = self._sums(x, z, *self._working(response, rng))
            for _ in range(steps if is_normal else 1):
                squares = self._step(sums, rng)
                if is_normal:
                    rows = response.weight.sum(1, keepdims=True)
                    self.variance = np.maximum(squares / rng.chisquare(np.maximum(rows, 2)), LEAST_VARIANCE)
            self.predictor = (self.slopes[:, None] @ x)[:, 0]
            if z.shape[1]:
                sizes = np.diff(self.starts, append=x.shape[2])
                self.predictor += (self.effects.mT.repeat(sizes, 2) * z).sum(1)

    def log_likelihood(self, value: Floats, predictor: Floats) -> Floats:
        """Up to a constant, of a predictor that includes the offset."""
        terms: Floats
        if self.likelihood == "normal":
            terms = -((value - predictor) ** 2) / (2 * self.variance)
        elif self.likelihood == "logistic":
            terms = log_expit((2 * value - 1) * predictor)
        else:
            spread = np.log1p(self.dispersion * np.exp(np.minimum(predictor, 50)))
            terms = value * predictor - (value + 1 / self.dispersion) * spread
        return terms

    def _working(self, response: Response, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """A response and weights under which the likelihood of η is normal."""
        value, weight, offset = response
        if self.likelihood == "normal":
            return value, weight
        is_first = not hasattr(self, "predictor")
        share = ((value * weight).sum(1, keepdims=True) + 0.5) / (weight.sum(1, keepdims=True) + 1)
        if self.likelihood == "logistic":
            start = np.broadcast_to(np.log(share / (1 - share)), value.shape)
            latent = polya_gamma(start if is_first else self.predictor, rng)
            return (value - 0.5) / latent, latent * weight
        # Laplace's approximation. The running mean of the draws stands for the mode, and damps Newton's steps.
        self._anchor = np.log((value + share) / 2) - offset if is_first else (self._anchor + self.predictor) / 2
        mean = np.exp(np.clip(self._anchor + offset, -30, 30))
        if self.likelihood == "negative binomial":
            excess, squares = ((part * weight).sum(1, keepdims=True) for part in ((value - mean) ** 2 - value, mean**2))
            self.dispersion = np.maximum(excess / squares, LEAST_VARIANCE)
        return self._anchor + value / mean - 1, weight * mean / (1 + self.dispersion * mean)

    def _sums(self, x: Floats, z: Floats, value: Floats, weight: Floats) -> _Sums:
        v = np.concatenate([x, value[:, None]], 1)
        weighted = z * weight[:, None]
        zv, zz = (group_products(weighted, right, self.starts) for right in (v, z))
        return _Sums((v * weight[:, None]) @ v.mT, zv, zz)

    def _step(self, sums: _Sums, rng: np.random.Generator) -> Floats:
        """β with ξ integrated out, then ξ, Ω and α. Returns the residual sum of squares."""
        (members, groups, q, _), variance = sums.zv.shape, self.variance[..., None]
        precision = sums.vv / variance
        if q:
            scale = self._alpha[:, None, :, None]
            within = sums.zz * (scale * scale.mT / variance[..., None]) + self._omega_inverse[:, None]
            root = _inverse_root(within)
            whitened = root @ (sums.zv * (scale / variance[..., None]))
            stacked = whitened.reshape(members, groups * q, -1)
            precision = precision - stacked.mT @ stacked
        prior = PRIOR_PRECISION * np.eye(precision.shape[1] - 1)
        self.slopes = draw_normal(precision[:, :-1, :-1] + prior, precision[:, :-1, -1], rng)
        residual = np.concatenate([-self.slopes, np.ones((members, 1))], 1)[..., None]  # y − Xβ = V · residual
        squares: Floats = (residual.mT @ sums.vv @ residual)[:, 0]
        if not q:
            self.effects = np.empty((members, groups, 0))
            return squares
        centre = (stacked @ residual).reshape(members, groups, q)
        xi = np.einsum("mgij,mgi->mgj", root, centre + rng.standard_normal(centre.shape))
        self._omega_inverse = draw_wishart(q + 1 + groups, xi.mT @ xi + np.eye(q), rng)
        gram = np.einsum("mgij,mgi,mgj->mij", sums.zz, xi, xi)
        moment = (xi * (sums.zv.reshape(members, groups * q, -1) @ residual).reshape(xi.shape)).sum(1)
        self._alpha = alpha = draw_normal(gram / variance + np.eye(q), moment / self.variance, rng)
        self.effects = xi * alpha[:, None]
        explained = (gram @ alpha[..., None])[..., 0] - 2 * moment
        squares += (alpha * explained).sum(1, keepdims=True)
        return squares


def group_products(left: Floats, right: Floats, starts: Indices) -> Floats:
    """Each group's sums of products, from (members, i, rows) and (members, j, rows) to (members, groups, i, j)."""
    members, size, rows = left.shape
    if size < 2:
        products = np.add.reduceat(left[:, :, None] * right[:, None], starts, -1)
        return np.ascontiguousarray(products.transpose(0, 3, 1, 2))
    # One sparse product, whose rows are each (member, i, group), never forms the products of single rows.
    columns = np.broadcast_to(np.arange(members * rows).reshape(members, 1, rows), left.shape)
    firsts = rows * np.arange(members * size)[:, None] + starts
    sparse = csr_array((left.ravel(), columns.ravel(), np.append(firsts, left.size)), (firsts.size, members * rows))
    sums = sparse @ right.mT.reshape(members * rows, -1)
    return np.ascontiguousarray(sums.reshape(members, size, len(starts), -1).swapaxes(1, 2))


def _inverse_root(precision: Floats) -> Floats:
    """The inverse of the Cholesky factor. Forward substitution across many tiny matrices beats a call for each."""
    factor = np.linalg.cholesky(precision)
    inverse, unit = np.zeros_like(factor), np.eye(factor.shape[-1])
    for i in range(len(unit)):
        earlier = np.einsum("...k,...kj->...j", factor[..., i, :i], inverse[..., :i, :])
        inverse[..., i, :] = (unit[i] - earlier) / factor[..., i, i, None]
    return inverse


def draw_normal(precision: Floats, moment: Floats, rng: np.random.Generator) -> Floats:
    """From N(precision⁻¹ moment, precision⁻¹), for each leading index."""
    # Rounding can leave a precision just short of definite, where a variable is all but a function of the others.
    precision = precision * (1 + 1e-9 * np.eye(moment.shape[-1]))
    noise = np.linalg.cholesky(precision) @ rng.standard_normal(moment.shape)[..., None]
    drawn = np.linalg.solve(precision, moment[..., None] + noise)
    return np.asarray(drawn[..., 0], float)


def draw_wishart(df: int, inverse_scale: Floats, rng: np.random.Generator) -> Floats:
    """By Bartlett's decomposition, for matrices of shape (members, q, q)."""
    members, q, _ = inverse_scale.shape
    factor = np.tril(rng.standard_normal((members, q, q)), -1)
    factor[:, range(q), range(q)] = np.sqrt(rng.chisquare(df - np.arange(q), (members, q)))
    root = np.linalg.cholesky(np.linalg.inv(inverse_scale)) @ factor
    drawn: Floats = root @ root.mT
    return drawn


def polya_gamma(predictor: Floats, rng: np.random.Generator) -> Floats:
    """PG(1, η), given which a logistic likelihood is normal in η (Polson, Scott and Windle 2013).

    It is drawn as the inverse Gaussian with the same mean and variance, which it tends to as |η| grows.
    """
    c = np.maximum(np.abs(predictor), 0.01)
    tanh = np.tanh(c / 2)
    mean, variance = tanh / (2 * c), (2 * tanh - c * (1 - tanh**2)) / (4 * c**3)
    return np.asarray(rng.wald(mean, mean**3 / variance))
