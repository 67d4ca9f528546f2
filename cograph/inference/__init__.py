"""A fitted model, and the predictors that run it on new data."""
