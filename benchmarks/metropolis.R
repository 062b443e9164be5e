# Writes AER's SwissLabor design, and MCMCmetrop1R's draws for a logit on it, to the given folder; prints the seconds.
suppressPackageStartupMessages(library(MCMCpack))
arguments <- commandArgs(trailingOnly = TRUE)
data("SwissLabor", package = "AER")
X <- model.matrix(~ income + age + I(age^2) + education + youngkids + oldkids + foreign, SwissLabor)
y <- as.numeric(SwissLabor$participation == "yes")
write.csv(cbind(y, X), file.path(arguments[1], "data.csv"), row.names = FALSE)

log_posterior <- function(coef, X, y) {
  utility <- drop(X %*% coef)
  sum(y * utility - log1p(exp(utility))) - sum(coef^2) / 200
}
seconds <- 0
for (chain in 1:4) {
  seconds <- seconds + system.time(capture.output(
    draws <- MCMCmetrop1R(log_posterior, rep(0, ncol(X)), burnin = 1000, mcmc = as.integer(arguments[2]),
                          tune = 2.38 / sqrt(ncol(X)), seed = chain, X = X, y = y)
  ))[["elapsed"]]
  write.csv(draws, file.path(arguments[1], paste0("chain", chain, ".csv")), row.names = FALSE)
}
cat(seconds)
