"""The Bayes factor of one region of a model's parameters over another."""
