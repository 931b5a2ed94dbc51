"""A study, loaded and checked."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Histograms
from tallyveil.errors import InputError, suggestion
from tallyveil.study.document import Document, StudySource, open_document
from tallyveil.study.reader import TableSource, read_table
from tallyveil.study.rules import Exact, Rules, make_bound, possible_cells
from tallyveil.study.schema import Schema, attribute, recode
from tallyveil.study.settings import MAX_CELLS, Settings, parse_settings
from tallyveil.study.tree import IMPLIED_ROOT, Tree, grow_tree

# Tables and output columns go by these names.
RESERVED = {"total", "detailed", "count", "low", "high", "notice", IMPLIED_ROOT}
RESERVED |= {"measured_level", "measured_table", "noisy_count", "noise_variance"}


@dataclass(frozen=True)
class Study:
    document: Document
    settings: Settings
    schema: Schema
    areas: pl.DataFrame  # a row for each leaf of the tree, with the declared columns only
    tree: Tree
    rules: Rules

    @property
    def codes(self) -> pl.Series:
        """The leaves' codes, named as the finest level."""
        return self.areas[self.settings.areas.levels[-1]]

    def as_frame(self, leaves: Histograms) -> pl.DataFrame:
        """The non-zero cells, as the leaf's code, each attribute's value and `count`."""
        entries = leaves.sorted_indices().tocoo()
        labels = self.schema.detailed.labels(entries.col.astype(np.int64))
        return pl.DataFrame([self.codes.gather(entries.row), *labels, pl.Series("count", entries.data)])


def load_study(source: StudySource, areas: "TableSource | None" = None) -> Study:
    """Read a study and its public list of areas, for which `areas` can stand in."""
    document = open_document(source)
    settings = parse_settings(document)
    _check_names(document, settings)
    schema = _schema(document, settings)
    _check_references(document, settings, schema)
    frame = _areas(settings, named_file(document, "areas", settings.areas.file) if areas is None else areas)
    tree = grow_tree(frame, settings.areas.levels)
    return Study(document, settings, schema, frame, tree, _rules(document, settings, schema, frame, tree))


def named_file(document: Document, section: str, file: str | None) -> Path:
    if file is None:
        raise InputError(f"{document.place(section)}: [{section}] names no file.")
    return document.folder / file


def _check_names(document: Document, settings: Settings) -> None:
    taken = set()
    sections = {
        ("areas", "levels"): settings.areas.levels,
        ("areas", "overlays"): settings.areas.overlays,
        ("attributes",): list(settings.attributes),
        ("recodes",): list(settings.recodes),
    }
    for section, names in sections.items():
        for name in names:
            with document.at(*section, name):
                if name in RESERVED:
                    raise InputError(f'"{name}" has a meaning of its own in tables. Choose another name.')
                if not name or "*" in name or name != name.strip() or (name[0], name[-1]) == ("^", "$"):
                    raise InputError(f'"{name}" cannot be a name: it is blank, or has a stray space or symbol.')
                if name in taken:
                    raise InputError(
                        f'"{name}" is used twice. Levels, overlays, attributes and recodes need their own names.'
                    )
            taken.add(name)
    if settings.records.count in taken:
        raise InputError(f'{document.place("records", "count")}: "{settings.records.count}" has another use.')


def _schema(document: Document, settings: Settings) -> Schema:
    attributes, recodes = [], []
    for axis, (name, values) in enumerate(settings.attributes.items()):
        with document.at("attributes", name):
            attributes.append(attribute(name, axis, values))
    plain = Schema(tuple(attributes))
    if plain.size > MAX_CELLS:
        raise InputError(
            f"{document.place('attributes')}: the attributes make {plain.size:,} cells, and the limit is "
            f"{MAX_CELLS:,}. Merge values, or drop an attribute."
        )
    for name, rule in settings.recodes.items():
        with document.at("recodes", name):
            if rule.of in settings.recodes:
                raise InputError(f'"{rule.of}" is itself a recode. Group the values of its attribute.')
            recodes.append(recode(name, plain.variable(rule.of), rule))
    return Schema(plain.attributes, tuple(recodes))


def require_among(name: str, known: list[str], what: str) -> None:
    if name not in known:
        raise InputError(f'"{name}" is not {what}.{suggestion(name, known)}')


def _check_references(document: Document, settings: Settings, schema: Schema) -> None:
    levels, roles = settings.areas.levels, settings.roles
    for level, measure in settings.measure.items():
        with document.at("measure", level):
            require_among(level, levels, "a level")
        for name in measure.tables:
            with document.at("measure", level, "tables", name):
                schema.table(name)
    if settings.measure and not any(measure.share for measure in settings.measure.values()):
        raise InputError(f"{document.place('measure')}: at least one level needs a share above 0.")
    with document.at("publish", "tables"):
        for name in settings.publish.tables:
            schema.table(name)
    for keys, kinds in {("publish", "areas"): settings.publish.areas, ("roles", "names"): roles.names}.items():
        with document.at(*keys):
            for kind in kinds:
                require_among(kind, levels + settings.areas.overlays, "a level or an overlay")
    with document.at("roles"):
        for role in filter(None, [*roles.ordered, roles.sex, roles.group, *roles.known, *roles.sensitive]):
            schema.variable(role)


def _areas(settings: Settings, source: TableSource) -> pl.DataFrame:
    levels = settings.areas.levels
    text = [*levels, *settings.areas.overlays, *settings.roles.names.values()]
    numbers = [column for column in (settings.areas.size, *(rule.per for rule in settings.bounds)) if column]
    if both := set(text) & set(numbers):
        raise InputError(f'The study uses "{min(both)}" both as a code and as a number.')
    sheet = read_table(source, list(dict.fromkeys(text + numbers)), "areas")
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.name} lists no areas.")
    for depth, level in enumerate(levels[:-1]):
        sheet.filled(level)
        sheet.spelled_one_way(level, within=levels[:depth])
    for overlay in settings.areas.overlays:
        sheet.spelled_one_way(overlay)
    sheet.unique(levels[-1])
    columns = [pl.Series(column, sheet.whole_numbers(column)) for column in dict.fromkeys(numbers)]
    return sheet.frame.with_columns(columns).sort(levels)


def _rules(document: Document, settings: Settings, schema: Schema, areas: pl.DataFrame, tree: Tree) -> Rules:
    exact, bounds = [], []
    for number, rule in enumerate(settings.exact):
        with document.at("exact", number):
            if settings.privacy.neighbours == "add-remove":
                raise InputError(
                    'an exact table shows whether a person was added, so "add-remove" would guarantee nothing. '
                    'Remove the exact table, or use neighbours = "replace".'
                )
            require_among(rule.level, settings.areas.levels, "a level")
            exact.append(Exact(tree.levels.index(rule.level), schema.table(rule.table)))
    if settings.privacy.neighbours == "replace":  # neighbours have the same size, so the size is public
        exact.append(Exact(0, schema.table("total")))
    possible = possible_cells(document, settings, schema)
    for number, bound in enumerate(settings.bounds):
        with document.at("bounds", number):
            bounds.append(make_bound(bound, schema, possible, areas))
    return Rules(tuple(dict.fromkeys(exact)), possible, tuple(bounds))
