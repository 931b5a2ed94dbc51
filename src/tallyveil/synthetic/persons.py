"""One population of persons in households and group quarters, counted as each preset counts it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tallyveil.arrays import Bools, Histograms, Ints, histograms
from tallyveil.study.public import preset_settings
from tallyveil.synthetic import households as h
from tallyveil.synthetic.demographics import AGES, BAND_OF_AGE, Mix, block_mixes, combination_weights
from tallyveil.synthetic.facilities import house_residents

VACANT, VACANCY_SIGMA = 0.11, 0.8  # vacant homes for each occupied one, and their variation between tracts


@dataclass(frozen=True)
class Population:
    people: h.Persons
    facilities: Ints  # [block, type]
    occupied: Ints  # [block]: housing units
    vacant: Ints

    def public_columns(self) -> dict[str, Ints]:
        """Return every numeric column that any preset needs in the file of areas."""
        detailed, major = (preset_settings(name)[0].bounds[1:] for name in ("dhc-persons", "pl94-persons"))
        major_of = _major_types()[h.FIRST_FACILITY :]
        return {
            "housing_units": self.occupied + self.vacant,
            **{str(rule.per): self.facilities[:, major_of == at].sum(axis=1) for at, rule in enumerate(major, 1)},
            **{str(rule.per): column for rule, column in zip(detailed, self.facilities.T, strict=True)},
        }

    def persons(self, preset: str, codes: pl.Series) -> pl.DataFrame:
        """Return a row for each person, with the number of their household, or null in group quarters."""
        table, (block, *values) = preset_settings(preset)[1].detailed, RECORDS[preset](self)
        household = pl.Series("household", self.people[:, h.HOME]).replace(-1, None)
        return pl.DataFrame([codes.gather(block), household, *table.labels(np.ravel_multi_index(values, table.shape))])

    def counted(self, preset: str) -> Histograms:
        schema = preset_settings(preset)[1]
        block, *values = RECORDS[preset](self)
        cells = np.ravel_multi_index(values, schema.detailed.shape)
        return histograms(block, cells, np.ones(len(cells), np.int64), (len(self.occupied), schema.size))


def populate(blocks: pl.DataFrame, counties: dict[str, Mix], rng: np.random.Generator) -> Population:
    """Invent exactly each block's `population`. The blocks must be in order, and make up whole counties."""
    population, mix = blocks["population"].to_numpy(), block_mixes(blocks, counties, rng)
    residents, mixed = house_residents(population, rng), combination_weights().cumsum(axis=1)
    sizes, groups = population - np.bincount(residents.block, minlength=len(blocks)), mix.groups.cumsum(axis=1)
    ages = (AGES * (np.arange(4)[:, None] == BAND_OF_AGE)).cumsum(axis=1)
    at_home = h.form_households(sizes, mix.bands.cumsum(axis=1), ages, groups, mixed, int(rng.integers(2**32)))
    others = np.full((len(residents.block), 8), -1, np.int32)
    others[:, : h.HISPANIC] = np.column_stack(
        [residents.block, h.FIRST_FACILITY + residents.kind, residents.sex, residents.age]
    )
    h.give_origins(others, groups, mixed, int(rng.integers(2**32)))
    occupied = np.bincount(at_home[at_home[:, h.RELATION] <= h.HEAD, h.BLOCK], minlength=len(blocks))
    tract = blocks["block"].str.head(11).rle_id().to_numpy()
    vacancy = VACANT * rng.lognormal(-(VACANCY_SIGMA**2) / 2, VACANCY_SIGMA, int(tract[-1]) + 1)[tract]
    return Population(
        np.vstack([at_home, others]), residents.facilities, occupied, rng.poisson(vacancy * (occupied + 0.5))
    )


Columns = list[NDArray[Any]]  # the block, and then the position of each attribute's value


def _major_types() -> Ints:
    return preset_settings("dhc-persons")[1].variable("hhgq").label_of_value


def _dhc_persons(population: Population) -> Columns:
    return list(population.people.T[: h.CITIZEN])


def _ddp_persons(population: Population) -> Columns:
    block, relation, sex, age, hispanic, race, citizen, _ = population.people.T
    return [block, _major_types()[relation], sex, age, hispanic, race, citizen]


def _pl94_persons(population: Population) -> Columns:
    block, relation, _, age, hispanic, race, _, _ = population.people.T
    return [block, _major_types()[relation], age >= 18, hispanic, race]


def _units(population: Population) -> Columns:
    block, is_occupied = np.divmod(np.arange(2 * len(population.vacant)), 2)
    counts = np.column_stack([population.vacant, population.occupied]).ravel()
    return [block.repeat(counts), is_occupied.repeat(counts)]


def _households(population: Population) -> Columns:
    people = population.people[population.people[:, h.HOME] >= 0]
    relation, age, home = people.T[[h.RELATION, h.AGE, h.HOME]]
    heads = np.flatnonzero(relation <= h.HEAD)
    block, sex, hispanic, race = people[heads].T[[h.BLOCK, h.SEX, h.HISPANIC, h.RACE]]

    def having(members: Bools) -> Ints:
        return np.minimum(np.bincount(home[members], minlength=len(people))[heads], 1)

    def with_a(*relations: int) -> Ints:
        return having(np.isin(relation, relations))

    children = np.isin(relation, [h.CHILD, h.ADOPTED, h.STEPCHILD])
    own = having(children & (age < 6)) + 2 * having(children & (age >= 6) & (age < 18))
    kin = np.where(own, own - 1, 4 - with_a(*range(h.CHILD, h.HOUSEMATE)))
    size = np.bincount(home)[heads]
    partners = [with_a(partner) > 0 for partner in (h.SPOUSE, h.SAME_SEX_SPOUSE, h.PARTNER, h.SAME_SEX_PARTNER)]
    kind = np.select(
        [*partners, size == 1], [np.minimum(kin, 3), 4 + np.minimum(kin, 3), 8 + kin, 13 + kin, 18], 19 + kin
    )
    elderly = having(age >= 60) + having(age >= 65) + having(age >= 75)
    multi = having(children) * with_a(h.PARENT, h.PARENT_IN_LAW, h.GRANDCHILD)
    band = np.searchsorted([25, 35, 45, 55, 60, 65, 75, 85], age[heads], side="right")
    return [block, sex, band, hispanic, np.minimum(race, 6), np.minimum(size, 7), kind, elderly, multi]


RECORDS: dict[str, Callable[[Population], Columns]] = {
    "ddp2010-households": _households,
    "ddp2010-persons": _ddp_persons,
    "dhc-persons": _dhc_persons,
    "housing-units": _units,
    "pl94-persons": _pl94_persons,
    "pl94-units": _units,
}
