"""The `bayes` estimator. docs/method.md has the model's equations, and `model.py` runs its steps in order."""
