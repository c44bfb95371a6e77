"""TabularARGN on grouped rows: one model of the constant columns, and a sequential one of the rows given those."""

import json

import numpy as np
from harness import SEED, Run
from mostlyai.engine import TabularARGN


def main() -> None:
    run = Run()
    task, table = json.loads((run.options.task / "task.json").read_text()), run.table_with("object")
    group, constant = task["group"], task["constant"]
    options = {"device": "cpu", "random_state": SEED, "verbose": 0}
    drawing = {"rare_category_replacement_method": "sample"}
    groups = table.groupby(group, as_index=False)[constant].first()
    with run.timed("fit"):
        of_groups = TabularARGN(**options)
        of_groups.fit(groups[constant])
        of_rows = TabularARGN(tgt_context_key=group, ctx_data=groups, ctx_primary_key=group, **options)
        of_rows.fit(table.drop(columns=constant))
    with run.timed("sample"):
        new_groups = of_groups.sample(len(groups), **drawing).assign(**{group: range(len(groups))})
        rows = of_rows.sample(ctx_data=new_groups, **drawing)
    rows, rng = rows.astype({group: int}).merge(new_groups, on=group), np.random.default_rng(SEED)
    # The sequential model leaves some rare labels as "_RARE_" all the same, which would give those groups away.
    for name in rows.select_dtypes(exclude="number"):
        if (is_rare := rows[name].isin(["_RARE_"])).any():
            rows.loc[is_rare, name] = rng.choice(table[name].dropna(), is_rare.sum())
    run.write("synthetic", rows)
    run.finish("mostlyai-engine")


if __name__ == "__main__":
    main()
