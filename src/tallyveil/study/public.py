"""The public side of a study, loaded and checked: everything but its records."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import polars as pl

from tallyveil.arrays import Floats, Histograms, Ints, first_members, members_of
from tallyveil.errors import InputError
from tallyveil.files.codes import CodeIndex
from tallyveil.files.reader import TableSource
from tallyveil.study.areas import number_columns, read_areas
from tallyveil.study.document import Document, DocumentSource, open_document, preset_file
from tallyveil.study.fields import MAX_CELLS
from tallyveil.study.rules import Rules, make_rules
from tallyveil.study.schema import Schema, attribute, recode
from tallyveil.study.settings import Settings
from tallyveil.study.tree import IMPLIED_ROOT, Tree, all_levels, grow_tree, regrouped
from tallyveil.study.validation import check_names, check_references, parse_settings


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
        """The leaves' codes, in a series that is named after the finest level."""
        return self.areas[self.settings.areas.levels[-1]]

    @cached_property
    def index(self) -> CodeIndex:
        return CodeIndex(self.codes)

    @property
    def declared_levels(self) -> list[str]:
        """The declared level that each depth is, or regroups. The implied root counts as the first level."""
        declared, levels = self.settings.areas.levels, self.tree.levels
        return [next(name for name in levels[depth:] if name in declared) for depth in range(len(levels))]

    def part(self, leaves: range) -> PublicStudy:
        """Cut the study down to what an estimator needs for these leaves. Numeric columns stay, and codes go."""
        areas = self.areas.select(number_columns(self.settings))[leaves.start : leaves.stop]
        return replace(self, areas=areas, tree=self.tree.part(leaves), rules=self.rules.part(leaves))

    def members(self, kind: str) -> Histograms:
        """Return a matrix with a row for each area of a level or an overlay, and a 1 for each of its leaves."""
        areas = self.area_of(kind)
        return members_of(areas, int(areas.max()) + 1)

    def area_of(self, kind: str) -> Ints:
        """Return the index of each leaf's area in a level or an overlay, or -1 if it is in none."""
        if kind in self.tree.levels:
            return self.tree.ancestors(self.tree.levels.index(kind), self.tree.finest)
        return self.areas[kind].rank("dense").fill_null(0).to_numpy().astype(np.int64) - 1

    def area_names(self, kind: str) -> pl.Series:
        """Name each area by its code or, if codes repeat, by its path from the first level, joined by " / "."""
        if kind == IMPLIED_ROOT:
            return pl.Series([kind])
        members, levels = self.members(kind), self.settings.areas.levels
        first = self.areas[first_members(members)]
        path = levels[: levels.index(kind) + 1] if first[kind].is_duplicated().any() else [kind]
        return first.select(pl.concat_str(path, separator=" / ")).to_series()

    def level_codes(self, level: str) -> pl.Series:
        """Return the code of each area of a level, in the tree's order."""
        return self.areas[level].gather(self.tree.first_leaves[self.tree.levels.index(level)])

    def leaves_in(self, other: PublicStudy) -> Ints:
        """Return each leaf's position in another study that has the same areas in a different order."""
        return other.index.positions(self.codes)

    def exposure(self, unknown: Floats, least: float = 0.0) -> list[Floats]:
        """Return a public size for each [bound class, leaf]: the bound's `per`, or else `size`, or else `unknown`."""
        size, covers = self.settings.areas.size, self.rules.bound_classes()[1]
        exposure = [np.maximum(self.areas[size].to_numpy(), least) if size else unknown] * covers.shape[1]
        for bound, number in np.argwhere(covers):
            if per := self.settings.bounds[bound].per:
                exposure[number] = self.areas[per].to_numpy()
        return exposure

    def as_frame(self, leaves: Histograms) -> pl.DataFrame:
        return self.schema.frame(self.codes, leaves)


class LoadedStudy:
    """The base of `tallyveil.Study`. It keeps the records outside `PublicStudy`, away from planners and estimators."""

    _public: PublicStudy
    _records: TableSource | None


type StudySource = DocumentSource | LoadedStudy


def load_study(source: StudySource, areas: TableSource | None = None) -> PublicStudy:
    """Load a study and its public list of areas. `areas` replaces the file that the study names."""
    if isinstance(source, LoadedStudy) and areas is None:
        return source._public
    return load_document(document_of(source), areas)


def document_of(source: StudySource) -> Document:
    return source._public.document if isinstance(source, LoadedStudy) else open_document(source)


def records_of(source: StudySource | None, records: TableSource | None) -> TableSource | None:
    """Return `records` if given, or else those that a `Study` holds. None means the file that the study names."""
    return source._records if records is None and isinstance(source, LoadedStudy) else records


def load_document(document: Document, areas: TableSource | None, *, is_accepted: bool = False) -> PublicStudy:
    settings, schema = read_settings(document)
    source = named_file(document, "areas", settings.areas.file) if areas is None else areas
    frame = read_areas(settings, source, is_accepted=is_accepted)
    finest = settings.areas.levels[-1]
    if (rule := settings.columns.get(finest)) and rule.other is not None and str(rule.other) not in frame[finest]:
        raise InputError(f'{document.place("columns", finest)}: add a row for "{rule.other}" to the list of areas.')
    return _assemble(document, settings, schema, regrouped(frame, settings))


def read_settings(document: Document) -> tuple[Settings, Schema]:
    """Parse and check everything that does not need the list of areas."""
    settings = parse_settings(document)
    check_names(document, settings)
    schema = _schema(document, settings)
    check_references(document, settings, schema)
    return settings, schema


@cache
def preset_settings(name: str) -> tuple[Settings, Schema]:
    return read_settings(open_document(preset_file(name)))


def outline(document: Document) -> PublicStudy:
    """Build the study on a made-up binary tree of areas. It has no only children, so no level passes its budget on."""
    settings, schema = read_settings(document)
    levels = all_levels(settings)
    leaves = np.arange(2 ** (len(levels) - 1))
    areas = pl.DataFrame({level: leaves >> len(levels) - 1 - depth for depth, level in enumerate(levels)})
    areas = areas.cast(pl.String).with_columns(pl.lit(0).alias(name) for name in number_columns(settings))
    return _assemble(document, settings, schema, areas)


def revised(study: PublicStudy, **sections: object) -> PublicStudy:
    """Return the study with some sections replaced. A new `regroup` can change the order of the leaves."""
    settings, areas = study.settings.model_copy(update=sections), study.areas.drop(study.settings.regroup)
    return _assemble(study.document, settings, study.schema, regrouped(areas, settings))


def named_file(document: Document, section: str, file: str | None) -> Path:
    if file is None:
        raise InputError(f"{document.place(section)}: [{section}] names no file.")
    return document.folder / file


def _assemble(document: Document, settings: Settings, schema: Schema, areas: pl.DataFrame) -> PublicStudy:
    tree = grow_tree(areas, all_levels(settings))
    return PublicStudy(document, settings, schema, areas, tree, make_rules(document, settings, schema, areas, tree))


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
