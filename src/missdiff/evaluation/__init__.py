"""Judge synthetic rows and imputations on your own table. Nothing here needs a fitted model or PyTorch."""

from missdiff.evaluation.bayesian_network import bayesian_network
from missdiff.evaluation.comparison import Comparison, Utility
from missdiff.evaluation.hiding import MECHANISMS, hide_cells
from missdiff.evaluation.imputation import ImputationScores, score_imputations

__all__ = [
    "MECHANISMS",
    "Comparison",
    "ImputationScores",
    "Utility",
    "bayesian_network",
    "hide_cells",
    "score_imputations",
]
