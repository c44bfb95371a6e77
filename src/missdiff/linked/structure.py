"""The part of a joined table's rules and skip patterns that is about some of its variables."""

from missdiff.rules.blanks import Blanks
from missdiff.rules.structure import Structure
from missdiff.schema.table import Schema


def structure_of(variables: set[int], whole: Structure, schema: Schema) -> Structure:
    """Declared rules all stay."""
    gates = tuple(gate for gate in whole.blanks.gates if variables.intersection(gate.dependents))
    # A lifted gate may test another gate's flag by its position, which moves when one is left out.
    width = len(schema.variables if len(gates) < len(whole.gates) else whole.variables)
    lifted = (gate for gate in whole.blanks.lifted if variables.intersection(gate.dependents))
    lifted = (gate for gate in lifted if max(gate.filters) < width)
    blanks = Blanks(gates, tuple(lifted), tuple(j for j in whole.doubtful if j in variables))
    found = [rule for rule in whole.found if variables.intersection(rule.members)]
    return Structure(schema, whole.declared, found, blanks, whole.warnings)
