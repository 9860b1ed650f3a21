"""Power models: their estimators, the choice of their inputs, and honest scores."""
