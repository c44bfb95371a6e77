"""TabularARGN (mostlyai-engine) with its defaults, asked for complete synthetic rows."""

from harness import SEED, Run
from mostlyai.engine import TabularARGN


def main() -> None:
    run = Run()
    table = run.table_with("object")
    # Naming a complete column here can make one of its classes vanish.
    with_gaps = list(table.columns[table.isna().any()])
    with run.timed("fit"):
        model = TabularARGN(device="cpu", random_state=SEED, verbose=0)
        model.fit(table)
    # By default rare labels come out as "_RARE_", which would give the row away as synthetic.
    with run.timed("sample"):
        synthetic = model.sample(
            len(table), imputation={"columns": with_gaps}, rare_category_replacement_method="sample"
        )
    run.write("synthetic", synthetic)
    run.finish("mostlyai-engine")


if __name__ == "__main__":
    main()
