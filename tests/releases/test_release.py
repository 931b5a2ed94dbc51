import shutil
import stat

import polars as pl
import pytest
from filelock import FileLock

import tallyveil
from tallyveil.releases.inputs import read_inputs
from tallyveil.releases.run import verify
from tallyveil.study.public import load_study


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_release_writes_what_the_manual_says(example):
    result = tallyveil.release(example, example.out)
    assert result.folder == example.out / "public"
    assert sorted(files(result.folder)) == [
        "areas.parquet",
        "counts.parquet",
        "residuals/1-000000001.npz",
        "residuals/2-000000003.npz",
        "residuals/3-000000006.npz",
        "statement.html",
        "statement.json",
        "study.toml",
    ]
    assert mode(example.out / "private") == 0o700
    text, number = pl.String, pl.Int64
    assert dict(result.counts.schema) == {"block": text, "home": text, "age": number, "sex": text, "count": number}
    assert result.counts["count"].sum() == 100
    assert result.statement["exact"] == [{"level": "(whole region)", "areas": 1, "table": "total"}]
    assert "The exact number of people in the whole region." in " ".join(result.page.read_text().split())
    assert tallyveil.budget(result.folder) == tallyveil.budget(example)


def test_two_real_releases_have_different_noise(example):
    first, second = (tallyveil.release(example, example.out / name, again=True).counts for name in "ab")
    assert not first.equals(second)


def test_a_simulation_is_private_and_says_so(example):
    result = tallyveil.release(example, example.out, seed=3)
    assert sorted(path.name for path in example.out.iterdir()) == ["private", "simulation"]
    assert mode(result.folder) == 0o700
    notice = result.statement["notice"]
    assert notice.startswith("Confidential")
    assert notice in result.page.read_text()
    assert pl.read_parquet_metadata(result.folder / "counts.parquet")["notice"] == notice
    assert set(tallyveil.tabulate(result, out=example.out / "table.csv")["notice"]) == {notice}
    assert mode(example.out / "table.csv") == 0o600


def test_nothing_but_the_estimates_depends_on_the_records(example):
    example.edit("study.toml", "[records]", '# Ask the warden first\n[records]\ndataset = "secret name"')
    before = files(tallyveil.release(example, example.out / "a", seed=0).folder)
    example.edit("records.csv", "111,house,2,female", "112,house,0,male")
    after = files(tallyveil.release(example, example.out / "b", seed=0).folder)
    assert {name.split("/")[0] for name in before if before[name] != after[name]} == {"counts.parquet", "residuals"}
    for private in (b"warden", b"secret name", b"records.csv", b"remark", str(example.folder).encode()):
        assert not [name for name, content in after.items() if private in content]


def test_the_order_of_rows_in_the_input_changes_nothing(example):
    before = tallyveil.release(example, example.out / "a", seed=0).counts
    frames = {name: pl.read_csv(example.folder / f"{name}.csv", infer_schema=False) for name in ("areas", "records")}
    shuffled = {name: frame.reverse() for name, frame in frames.items()}
    assert tallyveil.release(example, example.out / "b", seed=0, **shuffled).counts.equals(before)


def test_microdata_has_one_row_a_person(example):
    result = tallyveil.release(example, example.out, microdata=True)
    people = pl.read_parquet(result.folder / "microdata.parquet")
    assert people.group_by(pl.all(), maintain_order=True).agg(count=pl.len().cast(pl.Int64)).equals(result.counts)


def test_the_counts_follow_from_the_published_measurements_alone(example, ledger_path):
    result = tallyveil.release(example, example.out / "a", measurements=True)
    frame = pl.read_parquet(result.folder / "measurements")
    assert len(frame.filter(pl.col("noise_variance") > 0)) == (2 + 3 + 5) * (1 + 4 + 16)
    assert frame.filter(noise_variance=0)["noisy_count"].to_list() == [100]
    shutil.rmtree(example.folder)
    ledger_path.unlink()
    again = tallyveil.release(result.folder, example.out / "b")
    assert again.counts.equals(result.counts)
    assert files(again.folder / "residuals") == files(result.folder / "residuals")
    assert again.folder.name == "public"
    assert not ledger_path.exists()


def test_measurements_are_labelled_with_their_area_and_cell(example):
    result = tallyveil.release(example.without_noise(), example.out, measurements=True)
    frame = pl.read_parquet(result.folder / "measurements").filter(measured_level="ward", measured_table="stage*sex")
    assert frame.filter(pl.col("noisy_count") > 0).select(
        "town", "ward", "block", "stage", "sex", "noisy_count"
    ).rows() == [
        ("East", "1", None, "child", "female", 16),
        ("East", "1", None, "adult", "male", 55),
        ("East", "2", None, "adult", "female", 9),
        ("West", "1", None, "adult", "female", 20),
    ]


def test_the_noise_has_the_variance_that_is_published(example):
    example.edit("study.toml", "to = 3", "to = 999")
    frame = pl.read_parquet(tallyveil.release(example, example.out, seed=0, measurements=True).folder / "measurements")
    empty = frame.filter(pl.col("age") > 3)
    assert empty["noise_variance"].unique().to_list() == [18]  # 1 / (0.5 / 9)
    assert empty["noisy_count"].var() == pytest.approx(18, rel=0.03)


def test_a_folder_in_use_is_refused_and_left_alone(example, ledger_path):
    example.out.mkdir()
    (example.out / "notes.txt").write_text("mine")
    for out in (example.out, example.out / "notes.txt"):
        with pytest.raises(tallyveil.InputError, match=r"holds notes\.txt|is a file"):
            tallyveil.release(example, out)
    with pytest.raises(tallyveil.InputError, match="cannot be written"):
        tallyveil.release(example, example.out / "notes.txt" / "below")
    assert files(example.out) == {"notes.txt": b"mine"}
    assert not ledger_path.exists()


@pytest.mark.parametrize("seed", [None, 1])
def test_a_finished_release_is_never_overwritten(example, seed):
    tallyveil.release(example, example.out, seed=seed)
    before = files(example.out)
    with pytest.raises(tallyveil.InputError, match="already in use"):
        tallyveil.release(example, example.out, seed=seed, again=True)
    assert files(example.out) == before


def test_two_releases_cannot_share_a_folder(example, ledger_path):
    with FileLock(example.out / "private" / "lock"), pytest.raises(tallyveil.InputError, match="is running"):
        tallyveil.release(example, example.out)
    assert not ledger_path.exists()


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({(4, 0): 1}, "an invariant"),
        ({(4, 0): -1, (4, 1): 1}, "non-negativity"),
        ({(1, 8): 1, (1, 15): -1}, "a structural zero"),
        ({(0, 15): 1, (1, 15): -1}, "a bound"),
    ],
)
def test_the_final_check_catches_each_kind_of_broken_rule(example, changes, fault):
    inputs = read_inputs(load_study(example))
    counts = inputs.records.truth.tolil()
    for place, change in changes.items():
        counts[place] += change
    with pytest.raises(AssertionError, match=f"breaks {fault},"):
        verify(inputs, counts.tocsr())


def test_labels_stay_text_in_the_statement(example):
    example.edit("study.toml", "Two towns", "<script>alert(1)</script>").edit("study.toml", "child", '"<b>"')
    page = tallyveil.release(example.edit("study.toml", '""<b>""', '"<b>"'), example.out).page.read_text()
    assert "<script>" not in page
    assert "<b>" not in page
    assert "&lt;script&gt;alert(1)" in page


def test_the_statement_says_what_was_never_measured(example):
    example.unplanned().append("study.toml", "[measure.ward]\nshare = 1\ntables = { 'home*age' = 1 }\n")
    example.append("study.toml", "[measure.block]\nshare = 1\ntables = { home = 1 }\n")
    assert tallyveil.release(example, example.out).statement["cautions"][2:] == [
        "age is not measured below the level of ward, so those counts are filled in, not estimated.",
        "sex is not measured, so those counts are filled in, not estimated.",
    ]
