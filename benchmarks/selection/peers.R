# One peer on one problem: Rscript peers.R PEER DATA N P ITERATIONS SEED
# Prints the call's CPU seconds, its peak megabytes above the loaded package, and the inclusion
# probabilities, as JSON. Prints null if the package is not installed.
args <- commandArgs(trailingOnly = TRUE)
peer <- args[1]
n <- as.integer(args[3])
p <- as.integer(args[4])
iterations <- as.numeric(args[5])
package <- sub(" .*", "", peer)
if (!suppressMessages(require(package, character.only = TRUE, quietly = TRUE))) {
  cat("null\n")
  quit()
}
peak <- function() {
  line <- grep("VmHWM", readLines("/proc/self/status"), value = TRUE)
  as.numeric(gsub("\\D", "", line)) / 1024
}
loaded <- peak()
table <- matrix(readBin(args[2], "double", n * (p + 1)), n, byrow = TRUE)
y <- table[, 1]
X <- table[, -1]
d <- data.frame(y = y, X)
set.seed(as.integer(args[6]))

bas <- function(prior, alpha, ...) {
  bas.lm(y ~ ., d, prior = prior, alpha = alpha, modelprior = beta.binomial(1, 1), ...)
}
bas_all <- function(prior, alpha) bas(prior, alpha, method = "deterministic", n.models = 2^p)$probne0[-1]
bms_all <- function(g) {
  fit <- bms(d, g = g, mprior = "random", mcmc = "enumerate", nmodel = 5, user.int = FALSE)
  coef(fit, order.by.pip = FALSE)[, "PIP"]
}
mombf <- function(X, prior, ...) {
  modelSelection(y, X, priorCoef = prior, priorDelta = modelbbprior(1, 1), verbose = FALSE, ...)$margpp
}

seconds <- system.time(inclusion <- switch(peer,
  "BAS g" = bas_all("g-prior", n),
  "BAS hyper-g" = bas_all("hyper-g", 3),
  "BAS JZS" = bas_all("JZS", 1),
  "BMS g" = bms_all("UIP"),
  "BMS hyper-g" = bms_all("hyper=3"),
  "mombf g" = mombf(X, zellnerprior(tau = n), enumerate = TRUE),
  "BAS logistic" = bas.glm(y ~ ., data = d, family = binomial(), betaprior = robust(n),
    modelprior = beta.binomial(1, 1), method = "deterministic", n.models = 2^p)$probne0[-1],
  "mombf logistic" = mombf(cbind(1, X), groupzellnerprior(tau = n), family = "binomial",
    includevars = 1, enumerate = TRUE, method = "Laplace")[-1],
  "BAS MCMC" = bas("g-prior", n, method = "MCMC", n.models = if (iterations > 2e5) iterations / 2 else 1e5,
    burnin.iterations = 0, MCMC.iterations = iterations)$probne0.MCMC[-1],
  "mombf MCMC" = mombf(X, zellnerprior(tau = n), enumerate = FALSE, niter = iterations)
))
cat(jsonlite::toJSON(list(
  seconds = seconds[["user.self"]] + seconds[["sys.self"]],
  megabytes = peak() - loaded,
  inclusion = unname(inclusion)
), auto_unbox = TRUE, digits = NA), "\n", sep = "")
