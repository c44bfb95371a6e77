import numpy as np
import pandas as pd

from missdiff import MissDiff


def test_a_few_fine_values_do_not_make_every_draw_fine(tmp_path):
    rng = np.random.default_rng(0)
    age = np.r_[rng.integers(1, 80, 400), rng.integers(10, 100, 10) / 100, 28.5, 40.5]
    table = pd.DataFrame({"age": age, "fare": rng.gamma(2, 20, len(age)).round(2)})
    table = table.mask(rng.random(table.shape) < 0.2)
    model = MissDiff(effort=0.1, random_state=0).fit(table)
    model.save(tmp_path / "model")
    for rows in model.impute(table, random_state=0), MissDiff.load(tmp_path / "model").sample(2000, random_state=0):
        assert (rows.age[rows.age >= 1] % 0.5 == 0).all()
        assert (rows.age[rows.age < 1] % 1 > 0).mean() > 0.5
        assert (rows.fare % 1 > 0).mean() > 0.9
