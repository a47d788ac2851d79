"""Times `select` beside the R packages BAS, mombf and BMS."""
