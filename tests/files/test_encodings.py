"""Text in each encoding and Unicode form, and true and false as values."""

import gzip
import io
import unicodedata

import pandas as pd
import polars as pl
import pytest

import tallyveil
from tallyveil import InputError
from tallyveil.files.text import read_pieces, read_text
from tallyveil.records.loading import read_records
from tallyveil.study.public import load_study

ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"]
FILES = {
    "study.toml": '[areas]\nfile = "areas.csv"\nlevels = ["région", "ward"]\n[records]\nfile = "cases.csv"\n'
    '[attributes]\n"état" = ["marié", "seul"]\n[columns."état"]\nother = "seul"\n',
    "areas.csv": "région,ward\nÎle,Évry\nÎle,Orly\n",
    "cases.csv": "ward,état\nÉvry,marié\nÉvry,marié\nOrly,seul\n",
}


def decomposed(text):
    return unicodedata.normalize("NFD", text)


def people(study, areas=None, records=None):
    loaded = load_study(study, areas)
    return loaded.as_frame(read_records(loaded, records).truth).rows()


def saved(folder, **others):
    for name, text in FILES.items():
        (folder / name).write_bytes(others.get(name.partition(".")[0], str.encode)(text))
    return folder


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_file_may_be_in_any_encoding(tmp_path, encoding):
    def encode(text):
        return text.replace("\n", "\r\n").encode(encoding)

    saved(tmp_path, study=encode, areas=encode)
    (tmp_path / "cases.txt.gz").write_bytes(gzip.compress(encode(FILES["cases.csv"].replace(",", "\t"))))
    assert people(tmp_path, records=tmp_path / "cases.txt.gz") == [("Orly", "seul", 1), ("Évry", "marié", 2)]
    (tmp_path / "book.json").write_bytes(encode('{"sex": {"values": {"1": "mâle"}}}'))
    tallyveil.init(tmp_path / "new", areas=tmp_path / "areas.csv", codebook=tmp_path / "book.json")
    assert load_study(tmp_path / "new").settings.attributes == {"sex": ["mâle"]}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_one_accented_letter_is_read_wherever_it_comes(tmp_path, encoding):
    for letter in "éñÅßœ€":
        for text in (f"ward\n{letter}", "ward,note\r\n" + 'W1,"a\r\nb"\r\n' * 9 + f"{letter},x\r\n"):
            (tmp_path / "t.csv").write_bytes(text.encode(encoding))
            pieces = list(read_pieces(tmp_path / "t.csv", 41))
            assert "".join(pieces) == read_text(tmp_path / "t.csv") == text.replace("\r", "")
            assert all(piece.count('"') % 2 == 0 and piece.endswith("\n") for piece in pieces[:-1])


def test_the_header_of_a_joined_file_is_not_a_record(tmp_path):
    with pytest.raises(InputError, match="line 5: the header is repeated"):
        people(saved(tmp_path, cases=lambda text: 2 * text.encode("utf-16")))


def test_a_long_file_that_changes_its_encoding_names_the_line(tmp_path):
    (tmp_path / "t.csv").write_bytes("Évry\n".encode() * 20 + "Évry\n".encode("cp1252"))
    with pytest.raises(InputError, match="line 21: the text is not utf-8"):
        list(read_pieces(tmp_path / "t.csv", 40))


@pytest.mark.parametrize("misread", ["mariŽ", "mariÃ©", "mari?", "mari\ufffd"])
def test_letters_from_another_code_page_are_not_everything_else(tmp_path, misread):
    saved(tmp_path, cases=lambda text: text.replace("marié", misread).encode())
    with pytest.raises(InputError, match=r'line 2: .* The study has "marié"\. Its letters may have been saved in'):
        people(tmp_path)


@pytest.mark.parametrize("name", ["study", "areas", "cases"])
def test_headings_and_values_match_in_either_unicode_form(tmp_path, name):
    saved(tmp_path, **{name: lambda text: decomposed(text).encode()})
    found = sorted((decomposed(ward), decomposed(state), count) for ward, state, count in people(tmp_path))
    assert found == [(decomposed("Évry"), decomposed("marié"), 2), ("Orly", "seul", 1)]
    assert load_study(tmp_path).schema.where({"état": [decomposed("marié")]}).tolist() == [True, False]


def test_an_area_in_both_forms_is_one_area(tmp_path):
    saved(tmp_path, areas=lambda text: text.replace("Île,O", decomposed("Île,O")).encode())
    assert load_study(tmp_path).area_names("région").to_list() == ["Île"]
    saved(tmp_path, areas=lambda text: (text + decomposed("Île,Évry\n")).encode())
    with pytest.raises(InputError, match="is already on line 2"):
        load_study(tmp_path)


WARDS = pl.DataFrame({"ward": ["A", "B"]})
ILL = pl.DataFrame({"ward": ["A"] * 10 + ["B"] * 20, "ill": [True] * 20 + [False] * 10})
YES_OR_NO = {
    "title": "Ill",
    "areas": {"levels": ["ward"]},
    "attributes": {"ill": [True, False]},
    "privacy": {"rho": 1e9},
    "measure": {"ward": {"share": 1, "tables": {"detailed": 1}}},
}
TRUTH = [("A", "true", 10), ("B", "true", 10), ("B", "false", 10)]


def test_true_and_false_are_read_from_every_format(tmp_path):
    ILL.write_parquet(tmp_path / "r.parquet")
    ILL.write_excel(tmp_path / "r.xlsx")
    (tmp_path / "r.csv").write_text(ILL.write_csv().replace("true", "TRUE").replace("false", "False"))
    frame = pd.read_csv(io.StringIO(ILL.write_csv()))
    for number, source in enumerate([*tmp_path.iterdir(), ILL, frame, frame.astype({"ill": "boolean"})]):
        assert people(YES_OR_NO, WARDS, source) == TRUTH
        tallyveil.init(tmp_path / str(number), areas=WARDS, records=source, from_records="ill")
        assert sorted(people(tmp_path / str(number), WARDS, source)) == sorted(TRUTH)


def test_true_and_false_may_be_codes_or_come_from_a_codebook(tmp_path):
    coded = {"attributes": {"ill": ["yes", "no"]}, "columns": {"ill": {"codes": {True: "yes", False: "no"}}}}
    assert people(YES_OR_NO | coded, WARDS, ILL)[0] == ("A", "yes", 10)
    tallyveil.init(tmp_path, areas=WARDS, codebook=pd.DataFrame({"attribute": "ill", "value": [True, False]}))
    assert people(tmp_path, WARDS, ILL) == TRUTH


@pytest.mark.parametrize("values", [[True, False], ["True", "False"]])
def test_a_condition_may_say_true_in_any_way(values):
    schema = load_study(YES_OR_NO | {"attributes": {"ill": values}, "roles": {"occupied": {"ill": True}}}, WARDS).schema
    assert [schema.where({"ill": [true]}).tolist() for true in (True, "true", "TRUE")] == [[True, False]] * 3


def test_true_and_false_are_published(tmp_path):
    given = {"areas": WARDS, "records": ILL}
    result = tallyveil.release(YES_OR_NO, tmp_path / "out", seed=0, **given)
    assert tallyveil.tabulate(result, "ill", "ward", zeros=False).drop("notice").rows() == TRUTH
    shown = tallyveil.protect(YES_OR_NO, tmp_path / "round", method="round", tables="ill", seed=0, **given).tables
    assert shown.filter(area="B", ill="false")["count"].to_list() == [10]
