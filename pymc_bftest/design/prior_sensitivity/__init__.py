"""A Bayes factor as a function of a prior hyperparameter."""
