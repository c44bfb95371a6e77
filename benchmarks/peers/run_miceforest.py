"""miceforest: chained equations with LightGBM forests and mean matching, five iterations."""

from harness import COPIES, SEED, Run
from miceforest import ImputationKernel

ITERATIONS = 5


def main() -> None:
    run = Run()
    table = run.table_with("category")
    # Without a limit on the leaves' values, rare levels give infinite logits and the mean matching fails.
    steadied = {name: {"max_delta_step": 10} for name in run.categories if table[name].hasnans}
    with run.timed("impute"):
        kernel = ImputationKernel(table, num_datasets=COPIES, save_all_iterations_data=False, random_state=SEED)
        kernel.mice(ITERATIONS, variable_parameters=steadied, num_threads=1)
        copies = [kernel.complete_data(number) for number in range(COPIES)]
    run.write_copies(copies)
    run.finish("miceforest")


if __name__ == "__main__":
    main()
