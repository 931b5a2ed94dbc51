import pytest

import tallyveil

HOUSES = '\n[[bounds]]\nwhere = { age = 2 }\nmin = 1\n\n[[bounds]]\nwhere = { stage = "adult" }\nmax = 0\n'

# (file, old text, new text, what the message must say)
FAULTS = {
    "undeclared value": (
        "records.csv",
        "2,male",
        "2,mle",
        'records.csv, line 3: sex is "mle", which the study does not declare. Did you mean "male"?',
    ),
    "several undeclared values": ("records.csv", "house", "flat", "4 more lines have this kind of fault."),
    "value out of range": ("records.csv", "house,3", "house,4", 'records.csv, line 6: age is "4"'),
    "blank value": ("records.csv", "2,male", "2,", "records.csv, line 3: sex is blank."),
    "short row": ("records.csv", "2,male,30", "2,male", "records.csv, line 3: count is blank."),
    "long row": ("records.csv", "male,30", "male,1,030", "records.csv, line 3: 6 values stand under 5 headings."),
    "open quote": ("records.csv", "012,prison", '012,"prison', "records.csv, line 4: a quotation mark is out of"),
    "unknown area": ("records.csv", "021,", "999,", 'records.csv, line 6: block "999" is not in the list of areas.'),
    "lost zeros": ("records.csv", "021,", "21,", 'The list has "021". A spreadsheet may have treated the codes as'),
    "negative count": ("records.csv", ",9", ",-9", "records.csv, line 6: count is -9, and cannot be negative."),
    "fractional count": ("records.csv", ",9", ",9.5", 'records.csv, line 6: count is "9.5", which is not a whole'),
    "thousands or decimals": ("records.csv", ",9", ",9.000", 'count is "9.000", which is not a whole'),
    "huge count": ("records.csv", ",9", ",9000000000000000000", "line 6: count is 9000000000000000000. The limit"),
    "missing column": ("records.csv", "sex,", "sexe,", 'the header has no column "sex". Did you mean "sexe"?'),
    "doubled column": ("records.csv", "sex,count", "sex,count,Sex,sex", 'the header has 2 columns called "sex"'),
    "repeated header": ("records.csv", "021,", "block,home,age,sex,count\n021,", "line 6: the header is repeated."),
    "undeclared count": ("study.toml", 'count = "count"', "", 'records.csv has a column "count", but the study'),
    "impossible record": (
        "records.csv",
        "prison,3",
        "prison,1",
        'records.csv, line 4: there can be no people whose home is "prison" and stage is "child", '
        "says study.toml, line 25.",
    ),
    "above a bound": (
        "records.csv",
        "021,house",
        "021,prison",
        'records.csv, line 6: block "021" has a count of 9, and its prisons is 0. But study.toml, line 28 says',
    ),
    "below a bound": ("records.csv", "male,25", "male,0", 'records.csv: block "012" has a count of 0, and its prisons'),
    "min above max": ("study.toml", "min = 1", "min = 2\nmax = 1", "line 28: bounds: the rule contradicts itself"),
    "bound on impossible cells": (
        "study.toml",
        ', stage = "child"',
        "",
        "study.toml, line 28: the rules contradict each other",
    ),
    "nothing possible": (
        "study.toml",
        'home = "prison", stage = "child"',
        'sex = ["male", "female"]',
        "study.toml, line 25: the [[impossible]] rules contradict each other",
    ),
    "bounds at odds": (
        "study.toml",
        "min = 1\n",
        "min = 1\n" + HOUSES,
        'contradict each other in block "012":\nstudy.toml, line 33: the count of people whose age is 2 is at '
        'least 1.\nstudy.toml, line 37: the count of people whose stage is "adult" is exactly 0.',
    ),
    "repeated area": ("areas.csv", "2,021", "2,011", 'areas.csv, line 4: block "011" is already on line 2.'),
    "two spellings": ("areas.csv", "East,2", "east,2", 'line 4: town is "east" here, but "East" on line 2.'),
    "two spellings of a number": ("areas.csv", "1,012", "01,012", 'line 3: ward is "01" here, but "1" on line 2.'),
    "two spellings in an overlay": ("areas.csv", "112,Oak", "112,Oak.", 'line 6: school is "Oak." here'),
    "blank level": ("areas.csv", "East,2", "East,", "areas.csv, line 4: ward is blank."),
    "negative facilities": ("areas.csv", "Elm,0", "Elm,-1", "areas.csv, line 5: prisons is -1"),
    "missing file": ("study.toml", "records.csv", "people.csv", "people.csv: there is no such file."),
    "unknown key": (
        "study.toml",
        "overlays",
        "overlay",
        'line 6: "overlay" is not a known key. Did you mean "overlays"?',
    ),
    "unknown section": ("study.toml", "[publish]", "[publsh]", 'line 33: "publsh" is not a known key. Did you mean'),
    "not TOML": ("study.toml", "rho = 0.5", "rho = ", "study.toml is not valid TOML: Invalid value (at line 23"),
    "no budget": ("study.toml", "rho = 0.5", "", "line 22: give either rho or epsilon."),
    "two budgets": ("study.toml", "rho = 0.5", "rho = 1\nepsilon = 1", "give either rho or epsilon."),
    "infinite budget": ("study.toml", "0.5", "inf", "line 23: privacy.rho: inf is not a number"),
    "zero budget": ("study.toml", "0.5", "0", "the budget must be above 0"),
    "tiny budget": ("study.toml", "0.5", "1e-25", "is too small to measure anything"),
    "delta of one": ("study.toml", "0.5", "1\ndelta = 1", "delta must be above 0 and below 1"),
    "exact under add-remove": (
        "study.toml",
        "rho = 0.5",
        'rho = 1\nneighbours = "add-remove"\n[[exact]]\nlevel = "town"\ntable = "total"',
        'line 25: an exact table shows whether a person was added, so "add-remove" would guarantee nothing.',
    ),
    "unknown table": (
        "study.toml",
        '["stage*sex"]',
        '["stag*sex"]',
        'line 34: "stag" is not an attribute or a recode. Did',
    ),
    "unknown level": (
        "study.toml",
        "[publish]",
        "[measure.wards]\nshare = 1\ntables = { total = 1 }\n[publish]",
        'line 33: "wards" is not a level. Did you mean "ward"?',
    ),
    "repeated value": ("study.toml", '"female", "male"', '"male", "male"', 'line 15: sex lists "male" more than once'),
    "reserved name": ("study.toml", "sex = [", "count = [", 'line 15: "count" has a meaning of its own'),
    "name used twice": ("study.toml", "sex = [", "ward = [", 'line 15: "ward" is used twice.'),
    "ungrouped value": ("study.toml", 'rest = "adult"', "", 'line 17: "2" is in no group.'),
    "value in two groups": ("study.toml", "[0, 1] }", "[0, 1], teen = [1] }", '"1" is in both "child" and "teen".'),
    "unknown value in a rule": ("study.toml", 'stage = "child"', 'stage = "chld"', 'line 25: "chld" is not a value'),
    "too many cells": ("study.toml", "to = 3", "to = 99 }\nx = { from = 0, to = 99999", "make 40,000,000 cells"),
    "unknown weight": ("study.toml", "[publish]", "[publish]\nweights = { blok = 2 }", 'Did you mean "block"?'),
    "caps too low": (
        "study.toml",
        "[publish]",
        "[plan]\ncaps = { town = 0, ward = 0, block = 0.5 }\n[publish]",
        "add up",
    ),
    "unknown overlay": (
        "study.toml",
        "[publish]",
        '[regroup.set]\nof = "block"\nby = ["x"]\n[publish]',
        "not an overlay",
    ),
    "later format": ("study.toml", "title", "format = 2\nnew = 1\ntitle", "line 1: the study is in format 2"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_input_is_named_and_costs_nothing(example, ledger_path, fault):
    name, old, new, message = FAULTS[fault]
    example.edit(name, old, new)
    for job in (tallyveil.check, lambda study: tallyveil.release(study, example.out)):
        with pytest.raises(tallyveil.InputError) as caught:
            job(example)
        assert message in str(caught.value)
    assert str(caught.value).endswith("Nothing was released and no budget was spent.")
    assert not ledger_path.exists()
    assert not example.out.exists()


def test_rules_too_hard_to_guarantee_are_refused(example, monkeypatch):
    monkeypatch.setattr("tallyveil.estimate.constraints.margins.MAX_UNKNOWNS", 9)
    example.append("study.toml", '[[exact]]\nlevel = "block"\ntable = "total"\n')
    with pytest.raises(tallyveil.InputError, match=r"line 44: keeping these rules together takes .* 10 unknowns"):
        tallyveil.check(example)


def test_a_count_of_zero_breaks_no_rule(example):
    assert tallyveil.check(example.append("records.csv", "012,prison,0,male,0\n"))["people"] == 100
