"""A study as users hold it: its public side, and beside that its records."""

from copy import deepcopy
from os import PathLike
from typing import Any, Unpack

from tallyveil.files.reader import TableSource
from tallyveil.privacy.accounting import Budget, PrivacyLoss
from tallyveil.report.notebook import summary_html
from tallyveil.report.wording import guarantee_in_words
from tallyveil.study.document import Document
from tallyveil.study.public import LoadedStudy, StudySource, document_of, load_document, records_of
lazy from tallyveil.estimate.estimator import Estimator
lazy from tallyveil.releases import run
lazy from tallyveil.releases.release import Release
lazy from tallyveil.synthetic.region import example


class Study(LoadedStudy):
    """What is to be counted, in which areas, from which records and under what budget.

    A study never changes: `with_budget` and `with_settings` give new ones. It reads its areas when it is made, and its
    records whenever they are needed. Every function that takes a study's path takes this too.

    Args:
        settings: The content of a study file as a dictionary, or the file's path.
        areas: The public list of areas, as a path or a data frame, in place of the file that the settings name.
        records: The confidential records, likewise.

    Raises:
        InputError: The settings or the areas are faulty. The message says where.

    Examples:
        >>> settings = {"areas": {"levels": ["ward"]}, "attributes": {"sex": ["f", "m"]}, "privacy": {"epsilon": 1}}
        >>> records = pl.DataFrame({"ward": ["A", "B", "B"], "sex": ["f", "f", "m"]})
        >>> tv.Study(settings, areas=pl.DataFrame({"ward": ["A", "B"]}), records=records)
        <Study: untitled, 2 ward areas, 2 cells>
    """

    def __init__(
        self, settings: StudySource, *, areas: TableSource | None = None, records: TableSource | None = None
    ) -> None:
        self._areas: TableSource | None = settings._areas if areas is None and isinstance(settings, Study) else areas
        self._records = records_of(settings, records)
        self._public = load_document(document_of(settings), self._areas)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Study:
        """Read the `study.toml` at `path`, or in the folder `path`. A fault in it raises `InputError`.

        Examples:
            >>> tv.Study.load(tv.Study.example().release("out").folder).budget
            Budget(rho=0.5, neighbours='replace')
        """
        return cls(path)

    @classmethod
    def example(cls) -> Study:
        """An invented study of 600 people in six wards, to try things on.

        Examples:
            >>> tv.Study.example()
            <Study: An invented county, 6 ward areas, 6 cells>
        """
        settings, areas, records = example()
        return cls(settings, areas=areas, records=records)

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of the settings, with the sections of a study file as keys."""
        return deepcopy(dict(self._public.document.data))

    @property
    def budget(self) -> Budget | None:
        """The budget under `[privacy]`, if there is one."""
        privacy = self._public.settings.privacy
        stated = privacy.model_dump(include={"epsilon", "rho", "delta", "neighbours"})
        return Budget(**stated) if privacy.has_budget else None

    def with_settings(self, **sections: Any) -> Study:
        """The same areas and records under other settings.

        Args:
            **sections: Each replaces the whole section of that name, and None removes it.

        Raises:
            InputError: The new settings are faulty.

        Examples:
            >>> study = tv.Study.example().with_settings(exact=[{"level": "town", "table": "total"}])
            >>> study.simulate().table(area="town", interval=0.9).select(pl.col("high") - pl.col("low")).max().item()
            0
        """
        document = self._public.document
        data = {name: section for name, section in (self.settings | sections).items() if section is not None}
        return Study(Document(document.name, document.folder, data), areas=self._areas, records=self._records)

    def with_budget(self, budget: Budget) -> Study:
        """The same study under another `budget`, split in the same shares. In a draft, this confirms the budget.

        Raises:
            InputError: The study's rules do not allow the budget's neighbours.

        Examples:
            >>> tv.Study.example().with_budget(tv.Budget(epsilon=2)).simulate().statement["definition"]
            'pure'
        """
        settings = self._public.settings
        return self.with_settings(
            privacy=budget.within(settings.privacy).model_dump(exclude_none=True),
            unconfirmed=[entry for entry in settings.unconfirmed if entry != "privacy.budget"],
        )

    def simulate(
        self,
        seed: int = 0,
        estimator: str | Estimator = "bayes",
        *,
        link: str | PathLike[str] | None = None,
        progress: bool = False,
    ) -> Release:
        """Release the study in memory, with no files and no charge. The result is as confidential as the records.

        Args:
            seed: The same seed gives the same counts, here and in `release`.
            estimator: "bayes", "least-squares" or "topdown", or an estimator such as `Bayes()`.
            link: The earlier release that the study is bound to, in place of the one under `[link]`.
            progress: Show progress on standard error.

        Raises:
            InputError: The records do not fit the study.

        Examples:
            >>> study = tv.Study.example()
            >>> study.simulate(seed=3).counts.equals(study.simulate(seed=3).counts)
            True
        """
        return run.simulate_release(self._public, self._records, link, estimator, seed, progress)

    def release(self, out: str | PathLike[str], **options: Unpack[run.ReleaseOptions]) -> Release:
        """Charge the ledger and release the study into the new folder `out`. Options and errors are `release`'s.

        Examples:
            >>> tv.Study.example().release("out", estimator=tv.TopDown()).statement["estimator"]
            'topdown'
        """
        return run.release(self, out, **options)

    def __repr__(self) -> str:
        study = self._public
        size = f"{study.tree.leaves:,} {study.codes.name} areas, {study.schema.size:,} cells"
        return f"<Study: {study.settings.title or 'untitled'}, {size}>"

    def _repr_html_(self) -> str:
        """It shows nothing of the records."""
        study, privacy = self._public, self._public.settings.privacy
        kinds = study.settings.areas.levels + study.settings.areas.overlays
        facts = {
            "Areas": ", ".join(f"{kind} ({study.members(kind).shape[0]:,})" for kind in kinds),
            "Attributes": ", ".join(f"{each.name} ({len(each.labels):,})" for each in study.schema.attributes),
            "Budget": privacy.has_budget and guarantee_in_words(PrivacyLoss.declared(privacy).guarantee()),
            "Unit of privacy": privacy.unit,
            "Unconfirmed": ", ".join(study.settings.unconfirmed),
        }
        return summary_html(f"Study: {study.settings.title or 'untitled'}", facts)
