"""Problems with independently known answers, which the tests and the benchmarks share."""
