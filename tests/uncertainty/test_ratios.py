import numpy as np
import polars as pl
import pytest

import tallyveil

AREAS = pl.DataFrame({"county": [f"C{at // 15}" for at in range(150)], "ward": [f"W{at:03}" for at in range(150)]})
STUDY = {
    "areas": {"levels": ["county", "ward"]},
    "records": {"count": "n"},
    "attributes": {"sex": ["f", "m"]},
    "measure": {"ward": {"share": 1, "tables": {"detailed": 1}}},
}


@pytest.mark.parametrize(
    ("rate", "budgets"),
    [(1, [{"rho": 0.02}] * 2), (0.02, [{"epsilon": 8}, {"epsilon": 0.3}]), (0.02, [{"rho": 3}, {"rho": 0.05}])],
)
def test_intervals_for_a_ratio_of_two_releases_cover_the_truth(tmp_path, rate, budgets):
    rng = np.random.default_rng(0)
    cells = AREAS.join(pl.DataFrame({"sex": ["f", "m"]}), how="cross").sort("ward", "sex")
    means = rng.uniform(200, 600, len(cells))
    above, below = (cells.with_columns(n=rng.poisson(means * times)) for times in (rate, 1))
    for seed, (records, budget) in enumerate(zip((above, below), budgets, strict=True)):
        study = {**STUDY, "privacy": {**budget, "neighbours": "add-remove"}}
        tallyveil.release(study, tmp_path / str(seed), areas=AREAS, records=records, seed=seed)
    table = tallyveil.tabulate(tmp_path / "0", "sex", "ward", denominator=tmp_path / "1", interval=0.9)
    assert 0.86 < (above["n"] / below["n"]).is_between(table["rate_low"], table["rate_high"]).mean() < 0.98
    assert (table["rate_low"] < table["rate_high"]).filter(table["count"] > 0).all()
