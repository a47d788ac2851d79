# Runs bridge_sampler on stored draws. It asks the calling process for each log density.
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(arguments[2:4])
labels <- paste0("x", seq_len(sizes[3]))
values <- array(readBin(arguments[1], "double", prod(sizes)), sizes)
chains <- coda::mcmc.list(lapply(seq_len(sizes[2]), function(chain) {
  coda::mcmc(matrix(values[, chain, ], sizes[1], dimnames = list(NULL, labels)))
}))
answers <- file("stdin", "r")
ask <- function(x, data) {
  cat("at", sprintf("%a", x), "\n")
  flush(stdout())
  as.numeric(readLines(answers, 1))
}
free <- setNames(rep(Inf, sizes[3]), labels)
set.seed(as.integer(arguments[5]))
for (method in c("normal", "warp3")) {
  seconds <- system.time(
    fit <- suppressWarnings(bridgesampling::bridge_sampler(
      chains, log_posterior = ask, data = NULL, lb = -free, ub = free, method = method, silent = TRUE
    ))
  )[["elapsed"]]
  cat(method, sprintf("%.10f", fit$logml), seconds, "\n")
}
