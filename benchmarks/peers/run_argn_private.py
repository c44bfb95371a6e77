"""TabularARGN trained with DP-SGD. It pays for its own ranges and labels."""

import argparse
import json

from harness import Run
from mostlyai.engine import TabularARGN
from mostlyai.engine.domain import DifferentialPrivacyConfig

VALUES_SHARE = 0.2  # of epsilon, for ranges and labels


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epsilon", type=float, required=True)
    run = Run(parser)
    task, epsilon = json.loads((run.options.task / "task.json").read_text()), run.options.epsilon
    # Training stops once the budget is spent. At epsilon 1 the default noise, 1.5, would spend it almost at once.
    privacy = DifferentialPrivacyConfig(
        max_epsilon=epsilon,
        value_protection_epsilon=VALUES_SHARE * epsilon,
        delta=task["delta"],
        noise_multiplier=max(1.5, 4 / epsilon),
    )
    with run.timed("fit"):
        model = TabularARGN(differential_privacy=privacy, device="cpu", random_state=task["seed"], verbose=0)
        model.fit(run.table_with("object"))
    with run.timed("sample"):
        synthetic = model.sample(task["rows"], rare_category_replacement_method="sample")
    run.write("synthetic", synthetic)
    run.finish("mostlyai-engine")


if __name__ == "__main__":
    main()
