"""Features of forecasting and imputation queries: lags, seasonality, the calendar and residual scales.

The preprocessor encodes a categorical variate as one network variate for each category. In this package a
*variate* is a network variate, of which there are `V`, and a *name* is an entry of `Preprocessor.names`.
`Q` is the number of queries, and `G` the number of observations.
"""
