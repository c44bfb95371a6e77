"""The kinds of column: how each is recognised, turned into values and turned back into cells."""
