"""The estimators, by name."""

from tallyveil.estimate.bayes import Bayes
from tallyveil.estimate.estimator import Estimator
from tallyveil.estimate.topdown import LeastSquares, TopDown

ESTIMATORS: dict[str, type[Estimator]] = {"bayes": Bayes, "least-squares": LeastSquares, "topdown": TopDown}
