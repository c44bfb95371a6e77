"""Several tables that are joined by keys. Each has a model of its own, which draws its rows given their parents."""
