import json

import numpy as np
import pytest

from missdiff.persistence.checks import check_structure
from missdiff.persistence.keys import converter
from missdiff.rules.blanks import Blanks
from missdiff.rules.relations import Rule
from missdiff.rules.structure import Structure
from missdiff.schema.table import Schema

SAVED = tuple[Schema, list[Rule], list[Rule], Blanks]


class Case:
    """A table with its structure, and a stand-in for the network that draws evenly within the limits."""

    def __init__(self, frame, columns=None, **options):
        self.frame = frame
        self.schema = Schema.infer(frame, columns)
        self.values = self.schema.encode(frame)
        self.structure = Structure.find(self.values, self.schema, **options)
        self.names = [variable.name for variable in self.schema.variables]
        extended = self.structure.extend(self.values)
        self.ranges = np.array([np.nanmin(extended, axis=0), np.nanmax(extended, axis=0)])

    @property
    def rules(self):
        """Those that a row can break."""
        exact = [rule for rule in self.structure.rules if getattr(rule, "binds", True)]
        return Structure(self.schema, exact).rule_texts()

    @property
    def guides(self):
        return [text for text in self.structure.rule_texts() if text not in self.rules]

    @property
    def gates(self):
        return self.structure.gate_texts()

    def saved(self):
        """The schema and the rules as a model file holds them."""
        rules = map(self.structure.redacted, (self.structure.declared, self.structure.found))
        parts = self.schema.redacted(), *rules, self.structure.blanks
        return json.loads(json.dumps(converter.unstructure(parts, SAVED)))

    def reload(self):
        self.schema, *parts = converter.structure(self.saved(), SAVED)
        self.structure = Structure(self.schema, *parts)
        check_structure(self.structure, self.schema)
        return self

    def row(self, **known):
        values = np.full((1, len(self.names)), np.nan)
        for name, value in known.items():
            j = self.names.index(name)
            values[0, j] = self.schema.value_of(j, value) if isinstance(value, str) else value
        return self.structure.extend(values, "sample")

    def limits(self, name, protect=False, **known):
        """Bounds, or the allowed values as they are spelled."""
        j = self.names.index(name)
        limits = self.structure.constraints(self.ranges, protect=protect).limits(j, self.row(**known))
        support = np.array(self.schema.variables[j].support)
        if not len(support):
            return limits.low[0], limits.high[0]
        return {self.schema.show(j, v) for v in (support if limits.allowed is None else support[limits.allowed[0]])}

    def draw(self, values, seed, protect):
        rng = np.random.default_rng(seed)
        constraints = self.structure.constraints(self.ranges, protect=protect)
        # Each variable is in a tier of its own, so that a total may come before its parts.
        for j in constraints.arranged(rng.permutation(values.shape[1]).tolist(), np.arange(values.shape[1])):
            variable, rows = self.structure.variables[j], np.isnan(values[:, j])
            limits = constraints.limits(j, values[rows])
            if variable.support:
                odds = rng.random((rows.sum(), len(variable.support))) + 1e-9
                odds *= True if limits.allowed is None else limits.allowed
                assert odds.any(axis=1).all()
                drawn = np.array(variable.support)[odds.argmax(axis=1)]
            else:
                # A third of the draws fall on a bound, where mistakes show.
                share = np.clip(rng.uniform(-0.25, 1.25, rows.sum()), 0, 1)
                drawn = limits.low + share * (limits.high - limits.low)
                drawn = np.rint(drawn / variable.step) * variable.step if variable.step else drawn
                assert (limits.low <= limits.high).all()
                drawn = np.clip(drawn, limits.low, limits.high)
            values[rows, j] = constraints.nearest(j, values[rows], drawn)
        return self.structure.finish(values)

    def sample(self, seed, rows=300, **known):
        values = self.draw(np.repeat(self.row(**known), rows, axis=0), seed, protect=True)
        return self.schema.decode(values, np.random.default_rng(0))

    def impute(self, seed, frame=None):
        frame = self.frame if frame is None else frame
        values = self.structure.extend(self.schema.encode(frame))
        return self.schema.fill(frame, self.draw(values, seed, protect=False))

    def outputs(self, orders=6):
        """Synthetic and imputed tables, each drawn in another order of the variables."""
        for seed in range(orders):
            yield self.sample(seed)
            yield self.impute(seed)


@pytest.fixture(scope="session")
def case():
    return Case


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def hide():
    return lambda frame, share=0.3: frame.mask(np.random.default_rng(1).random(frame.shape) < share)
