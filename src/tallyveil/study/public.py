"""The public side of a study, loaded and checked: everything but its records."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Histograms, Ints, members_of
from tallyveil.errors import InputError
from tallyveil.files.codes import CodeIndex
from tallyveil.files.reader import TableSource
from tallyveil.study.areas import number_columns, read_areas
from tallyveil.study.document import Document, DocumentSource, open_document, preset_file
from tallyveil.study.fields import MAX_CELLS
from tallyveil.study.rules import Invariant, Rules, make_bound, possible_cells
from tallyveil.study.schema import Schema, attribute, recode
from tallyveil.study.settings import Settings
from tallyveil.study.tree import IMPLIED_ROOT, Tree, all_levels, grow_tree, regrouped
from tallyveil.study.validation import check_names, check_references, parse_settings, require_among


@dataclass(frozen=True)
class PublicStudy:
    document: Document
    settings: Settings
    schema: Schema
    areas: pl.DataFrame  # a row for each leaf of the tree, with the declared columns and any added levels
    tree: Tree
    rules: Rules

    @property
    def codes(self) -> pl.Series:
        """The leaves' codes, named as the finest level."""
        return self.areas[self.settings.areas.levels[-1]]

    @cached_property
    def index(self) -> CodeIndex:
        return CodeIndex(self.codes)

    @property
    def declared_levels(self) -> list[str]:
        """For each depth, the user's level that it is or that it groups. The implied root goes with the first."""
        declared, levels = self.settings.areas.levels, self.tree.levels
        return [next(name for name in levels[depth:] if name in declared) for depth in range(len(levels))]

    def part(self, leaves: range) -> PublicStudy:
        """What an estimator needs of these leaves. The areas keep their numbers but not their codes."""
        areas = self.areas.select(number_columns(self.settings))[leaves.start : leaves.stop]
        return replace(self, areas=areas, tree=self.tree.part(leaves), rules=self.rules.part(leaves))

    def members(self, kind: str) -> Histograms:
        """A row for each area of a level or an overlay, with a 1 for each of its leaves."""
        areas = self.area_of(kind)
        return members_of(areas, int(areas.max()) + 1)

    def area_of(self, kind: str) -> Ints:
        """Each leaf's area of a level or an overlay, or -1 if it is in none."""
        if kind in self.tree.levels:
            return self.tree.ancestors(self.tree.levels.index(kind), self.tree.finest)
        return self.areas[kind].rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1

    def area_names(self, kind: str) -> pl.Series:
        """Each area's code, or if codes repeat, those from the first level down with " / " between them."""
        if kind == IMPLIED_ROOT:
            return pl.Series([kind])
        members, levels = self.members(kind), self.settings.areas.levels
        first = self.areas[members.indices[members.indptr[:-1]]]
        path = levels[: levels.index(kind) + 1] if first[kind].is_duplicated().any() else [kind]
        return first.select(pl.concat_str(path, separator=" / ")).to_series()

    def leaves_in(self, other: PublicStudy) -> Ints:
        """Each leaf's position in a study with the same areas in another order."""
        return other.index.positions(self.codes)

    def exposure(self, unknown: Floats, least: float = 0.0) -> list[Floats]:
        """What the public columns say of each [class of the bounds, leaf]: `per` if it has one, or else `size`."""
        size, covers = self.settings.areas.size, self.rules.bound_classes()[1]
        exposure = [np.maximum(self.areas[size].to_numpy(), least) if size else unknown] * covers.shape[1]
        for bound, number in np.argwhere(covers):
            if per := self.settings.bounds[bound].per:
                exposure[number] = self.areas[per].to_numpy()
        return exposure

    def as_frame(self, leaves: Histograms) -> pl.DataFrame:
        return self.schema.frame(self.codes, leaves)


class LoadedStudy:
    """The base of `tallyveil.Study`. The records stay beside the public side, so no planner or estimator gets them."""

    _public: PublicStudy
    _records: TableSource | None


type StudySource = DocumentSource | LoadedStudy


def load_study(source: StudySource, areas: TableSource | None = None) -> PublicStudy:
    """Read a study and its public list of areas, for which `areas` can stand in."""
    if isinstance(source, LoadedStudy) and areas is None:
        return source._public
    return load_document(document_of(source), areas)


def document_of(source: StudySource) -> Document:
    return source._public.document if isinstance(source, LoadedStudy) else open_document(source)


def records_of(source: StudySource | None, records: TableSource | None) -> TableSource | None:
    """The records that were given beside a study, or else inside it. None stands for the study's own file."""
    return source._records if records is None and isinstance(source, LoadedStudy) else records


def load_document(document: Document, areas: TableSource | None, *, is_accepted: bool = False) -> PublicStudy:
    settings, schema = read_settings(document)
    source = named_file(document, "areas", settings.areas.file) if areas is None else areas
    frame = read_areas(settings, source, is_accepted=is_accepted)
    finest = settings.areas.levels[-1]
    if (rule := settings.columns.get(finest)) and rule.other is not None and str(rule.other) not in frame[finest]:
        raise InputError(f'{document.place("columns", finest)}: add a row for "{rule.other}" to the list of areas.')
    return _assemble(document, settings, schema, frame)


def read_settings(document: Document) -> tuple[Settings, Schema]:
    """All that can be read and checked without the areas."""
    settings = parse_settings(document)
    check_names(document, settings)
    schema = _schema(document, settings)
    check_references(document, settings, schema)
    return settings, schema


@cache
def preset_settings(name: str) -> tuple[Settings, Schema]:
    return read_settings(open_document(preset_file(name)))


def outline(document: Document) -> PublicStudy:
    """The study on made-up areas, each with two parts, so that no level's budget is passed on."""
    settings, schema = read_settings(document)
    levels = all_levels(settings)
    leaves = np.arange(2 ** (len(levels) - 1))
    areas = pl.DataFrame({level: leaves >> len(levels) - 1 - depth for depth, level in enumerate(levels)})
    areas = areas.cast(pl.String).with_columns(pl.lit(0).alias(name) for name in number_columns(settings))
    tree = grow_tree(areas, levels)
    return PublicStudy(document, settings, schema, areas, tree, _rules(document, settings, schema, areas, tree))


def revised(study: PublicStudy, **sections: object) -> PublicStudy:
    """The study with other `measure` or `regroup` sections. Regrouping can change the order of the leaves."""
    areas = study.areas.drop(study.settings.regroup)
    return _assemble(study.document, study.settings.model_copy(update=sections), study.schema, areas)


def _assemble(document: Document, settings: Settings, schema: Schema, areas: pl.DataFrame) -> PublicStudy:
    areas = regrouped(areas, settings)
    tree = grow_tree(areas, all_levels(settings))
    return PublicStudy(document, settings, schema, areas, tree, _rules(document, settings, schema, areas, tree))


def named_file(document: Document, section: str, file: str | None) -> Path:
    if file is None:
        raise InputError(f"{document.place(section)}: [{section}] names no file.")
    return document.folder / file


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
            exact.append(Invariant(tree.levels.index(rule.level), schema.table(rule.table)))
    # Such neighbours have the same size, so the size is public.
    if settings.privacy.neighbours == "replace" and settings.privacy.has_one_row_each:
        exact.append(Invariant(0, schema.table("total")))
    possible = possible_cells(document, settings, schema)
    for number, bound in enumerate(settings.bounds):
        with document.at("bounds", number):
            bounds.append(make_bound(bound, schema, possible, areas))
            if bound.soft and any(other.soft and (other.cells & bounds[-1].cells).any() for other in bounds[:-1]):
                raise InputError("this bound shares cells with another soft one. Only one of them can be soft.")
    return Rules(tuple(dict.fromkeys(exact)), possible, tuple(bounds))
