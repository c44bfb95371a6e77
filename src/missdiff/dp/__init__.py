"""Differential privacy, as a first stage: noisy counts of the real table, and a table drawn from them.

docs/differential-privacy.md has the argument, and says which of these modules see real rows.
"""
