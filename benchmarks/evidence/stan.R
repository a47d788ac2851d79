# Times bridge_sampler on a Stan model. The request comes as JSON; the last line printed is the reply.
suppressPackageStartupMessages(library(rstan))
request <- jsonlite::fromJSON(readLines(file("stdin"), warn = FALSE))
if (!file.exists(request$saved)) {
  # Debian's rstan takes Boost from the system.
  saveRDS(stan_model(model_code = request$code, boost_lib = "/usr/include"), request$saved)
}
model <- readRDS(request$saved)
rows <- list()
for (seed in seq_len(request$runs)) {
  fit <- sampling(model, request$data, chains = 4, iter = 2000, seed = seed, refresh = 0)
  for (method in c("normal", "warp3")) {
    seconds <- system.time(
      bridge <- bridgesampling::bridge_sampler(fit, method = method, silent = TRUE)
    )[["elapsed"]]
    rows[[method]] <- rbind(rows[[method]], c(bridge$logml, seconds))
  }
}
cat("\n", jsonlite::toJSON(rows, digits = NA), "\n", sep = "")
