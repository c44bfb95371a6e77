"""SDV's Gaussian copula, asked for complete synthetic rows."""

import numpy as np
from harness import SEED, Run
from sdv.metadata import Metadata
from sdv.single_table import GaussianCopulaSynthesizer


def main() -> None:
    run = Run()
    table = run.table_with("object")
    columns = {name: {"sdtype": "numerical" if name in run.numbers else "categorical"} for name in table}
    rng = np.random.default_rng(SEED)
    with run.timed("fit"):
        # SDV fills numbers with their mean and learns a category's gap as a level. Random observed values keep
        # each column's shape instead, and make every sampled row complete.
        for name, gaps in table.isna().items():
            table.loc[gaps, name] = rng.choice(table.loc[~gaps, name], gaps.sum())
        model = GaussianCopulaSynthesizer(Metadata.load_from_dict({"tables": {"table": {"columns": columns}}}))
        model.fit({"table": table})
    with run.timed("sample"):
        synthetic = model.sample(len(table))["table"]
    run.write("synthetic", synthetic)
    run.finish("sdv")


if __name__ == "__main__":
    main()
