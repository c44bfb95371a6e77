"""Multiple imputation: impute, analyse, pool. Importing this does not load PyTorch."""

from missdiff.inference.delta_adjustment import TippingPoint
from missdiff.inference.imputations import Copies, multiple_impute
from missdiff.inference.pooling import WaldTest, chi_square_test, pool, wald_test

__all__ = ["Copies", "TippingPoint", "WaldTest", "chi_square_test", "multiple_impute", "pool", "wald_test"]
