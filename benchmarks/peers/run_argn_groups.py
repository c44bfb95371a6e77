"""TabularARGN on grouped rows: one model of the constant columns, and a sequential one of the rows given those."""

import json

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
    run.write("synthetic", rows.astype({group: int}).merge(new_groups, on=group))
    run.finish("mostlyai-engine")


if __name__ == "__main__":
    main()
