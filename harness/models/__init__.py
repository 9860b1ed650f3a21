"""Fitting, scoring, saving and using power models.

At the top is the framework: what a model provides (`estimator`), fitting (`training`), the saved
file (`model`) and its uses (`prediction`, `daily`, `live`). `inputs` prepares the data and
`scoring` judges the result. The models are in `baselines`, `counters`, `temperature` and
`variants`, built on `learners`.
"""
