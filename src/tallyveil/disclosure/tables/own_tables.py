"""Read the folders that `protect` and `import sf1` write: tables, with a layout file that explains the columns."""

from dataclasses import replace

from tallyveil.disclosure.tables.entries import PublisherRules
from tallyveil.disclosure.tables.parsing import read_published
from tallyveil.disclosure.tables.published import Published
from tallyveil.errors import InputError
from tallyveil.files.layout import LAYOUT
from tallyveil.files.reader import TableSource, read_headings
from tallyveil.releases.stored import protection_of, tables_file
from tallyveil.study.public import PublicStudy, load_study, revised


def read_tables_of(study: PublicStudy, source: TableSource) -> Published:
    """Read tables that were made from this study's records. The result's leaves are in the declared order."""
    study, file = in_declared_order(study), tables_file(source)
    if file is None:
        return read_published(source, study, PublisherRules())
    protection_of(file)  # This refuses a damaged folder, or one in a newer format.
    layout = load_study(file.with_name(LAYOUT))
    has_same_attributes = list(layout.settings.attributes.items()) == list(study.settings.attributes.items())
    if not has_same_attributes or not layout.codes.equals(study.codes):
        raise InputError(f"{file} has other attributes or areas than the study. `audit` reads tables without a study.")
    return read_published(file, layout, PublisherRules())


def is_tables(source: TableSource) -> bool:
    """Return whether the source holds published tables, as opposed to counts for the finest areas."""
    if tables_file(source) is not None:
        return True
    return {"LEVEL", "AREA", "COUNT"} <= set(read_headings(source, ["level", "area", "count"], "counts"))


def in_declared_order(study: PublicStudy) -> PublicStudy:
    """Return the study without its regrouping, which only a release needs and which reorders the leaves."""
    return revised(study, regroup={}, measure={}) if study.settings.regroup else study


def with_every_row(study: PublicStudy) -> PublicStudy:
    """Remove the cap on each person's rows. It bounds the sensitivity, which traditional methods have no use for."""
    records, privacy = study.settings.records, study.settings.privacy
    uncapped = {
        "records": records.model_copy(update={"identifier": None}),
        "privacy": privacy.model_copy(update={"max_rows": None}),
    }
    return replace(study, settings=study.settings.model_copy(update=uncapped))
