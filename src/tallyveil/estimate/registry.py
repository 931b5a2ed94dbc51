"""The estimators, by name."""

from tallyveil.estimate.bayes.model import Bayes
from tallyveil.estimate.estimator import Estimator
from tallyveil.estimate.topdown import LeastSquares, TopDown
from tallyveil.study.validation import require_among

ESTIMATORS: dict[str, Estimator] = {each.name: each for each in (Bayes(), LeastSquares(), TopDown())}


def estimator_of(choice: str | Estimator) -> Estimator:
    """Return the estimator itself, or for a name, that estimator with its default settings."""
    if isinstance(choice, Estimator):
        return choice
    require_among(choice, list(ESTIMATORS), "an estimator")
    return ESTIMATORS[choice]
