"""The simple models that cross-validation compares with: scikit-learn's, on summaries of each variate."""
