"""Multiple imputation for clusters, visits and arms, by chained Bayesian mixed regressions.

`study` reads the design off the table, and `layout` arranges its rows. `features` and `targets` say what each
regression sees, `search` and `stated` add an analysis's terms, `mixed` fits one regression, and `families` makes a
variable's distribution of several. `chains` is the Gibbs sampler, and `sampler` runs it.
"""
