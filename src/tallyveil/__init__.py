"""Publish small-area statistics under differential privacy.

The imports are lazy because Numba and Polars take a second to load, and `--help` needs neither.
"""

from tallyveil.errors import InputError
from tallyveil.version import __version__
lazy from tallyveil.census.exporting import export
lazy from tallyveil.census.importing import import_census
lazy from tallyveil.checking import check
lazy from tallyveil.curation import Ledger, ledger
lazy from tallyveil.disclosure.attacks.attack import attack
lazy from tallyveil.disclosure.attacks.audit import audit
lazy from tallyveil.disclosure.protection.protect import protect
lazy from tallyveil.estimate.bayes.model import Bayes
lazy from tallyveil.estimate.topdown import LeastSquares, TopDown
lazy from tallyveil.files.reader import to_pandas
lazy from tallyveil.planning.guarantee import budget
lazy from tallyveil.privacy.accounting import Budget
lazy from tallyveil.queries.ask import query
lazy from tallyveil.queries.session import query_desk
lazy from tallyveil.queries.survey import survey
lazy from tallyveil.records.init import init
lazy from tallyveil.releases.linear_queries import matrix
lazy from tallyveil.releases.plan import plan
lazy from tallyveil.releases.release import Release
lazy from tallyveil.releases.run import release
lazy from tallyveil.releases.study import Study
lazy from tallyveil.releases.tabulation.districts import districts
lazy from tallyveil.releases.tabulation.tabulate import tabulate
lazy from tallyveil.synthetic.synth import synth
lazy from tallyveil.tradeoffs.choose import choose
lazy from tallyveil.tradeoffs.compare import compare
lazy from tallyveil.tradeoffs.demo import demo
lazy from tallyveil.tradeoffs.evaluate import evaluate
lazy from tallyveil.web.console import console
lazy from tallyveil.web.serve import serve

__all__ = [
    "Bayes",
    "Budget",
    "InputError",
    "LeastSquares",
    "Ledger",
    "Release",
    "Study",
    "TopDown",
    "__version__",
    "attack",
    "audit",
    "budget",
    "check",
    "choose",
    "compare",
    "console",
    "demo",
    "districts",
    "evaluate",
    "export",
    "import_census",
    "init",
    "ledger",
    "matrix",
    "plan",
    "protect",
    "query",
    "query_desk",
    "release",
    "serve",
    "survey",
    "synth",
    "tabulate",
    "to_pandas",
]
