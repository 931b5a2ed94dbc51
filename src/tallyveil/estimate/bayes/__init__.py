"""The `bayes` estimator. docs/explanation/estimators.md has its equations, and `model.py` runs its steps."""
