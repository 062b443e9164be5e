# Runs one chain of a sampler of bayesm or MCMCpack, and prints the processor's seconds in that call alone.
# Usage: Rscript peers.R SAMPLER FOLDER ITERATIONS THIN
# FOLDER holds the inputs as CSV matrices, and gets draws.bin. cases.py says what its columns are.
suppressMessages({ library(bayesm); library(MCMCpack) })
arguments <- commandArgs(TRUE)
folder <- arguments[2]
mcmc <- list(R = as.integer(arguments[3]), keep = as.integer(arguments[4]), nprint = 0)
for (file in list.files(folder, "csv$")) {
  values <- unname(as.matrix(read.csv(file.path(folder, file), header = FALSE)))
  assign(sub(".csv", "", file, fixed = TRUE), if (file %in% c("X.csv", "Z.csv")) values else drop(values))
}
set.seed(1)

seconds <- NA
clocked <- function(call) {
  capture.output(seconds <<- sum(system.time(force(call))[1:2]))
  call
}
vague <- function(k = ncol(X)) list(betabar = numeric(k), A = diag(0.01, k))
wishart <- function(size) list(nu = size + 3, V = diag(size + 3, size))
# Each row of `flat` is a matrix. The result has the entries on and above its diagonal, row by row.
upper <- function(flat, diag = TRUE) unclass(flat)[, which(lower.tri(diag(sqrt(ncol(flat))), diag)), drop = FALSE]
spreads <- function(flat) sqrt(unclass(flat)[, which(diag(sqrt(ncol(flat))) == 1)])
correlations <- function(flat) upper(t(apply(flat, 1, function(own) cov2cor(matrix(own, sqrt(length(own)))))), FALSE)
mcmcpack <- function(sampler, ...) {
  table <- data.frame(y, X[, -1])
  settings <- list(y ~ ., table, burnin = 0, mcmc = mcmc$R, thin = mcmc$keep, b0 = 0, B0 = 0.01, seed = 1, ...)
  names(settings)[2] <- "data"
  unclass(clocked(do.call(sampler, settings)))
}
with_sigma <- function(draws) cbind(draws[, -ncol(draws)], sqrt(draws[, ncol(draws)]))

# Their rows have an error of their own, without which they cannot move. A logit's keeps its variance of 1.
with_unit_intercepts <- function(sampler, fixed) {
  table <- data.frame(y, X[, -1], unit)
  terms <- reformulate(names(table)[2:ncol(X)], "y")
  out <- clocked(sampler(terms, ~1, "unit", table, 100, mcmc$R - 100, mcmc$keep, verbose = 0, seed = 1,
                         beta.start = 0, sigma2.start = 1, Vb.start = 1, Vbeta = 100, r = 4, R = matrix(1), FixOD = fixed))
  draws <- unclass(out$mcmc)
  draws <- cbind(draws[, seq_len(ncol(X))], sqrt(draws[, grep("^VCV", colnames(draws))]))
  rbind(draws[seq_len(100 / mcmc$keep), ], draws)
}

samplers <- list(
  MCMChlogit = function() with_unit_intercepts(MCMChlogit, 1),
  MCMChpoisson = function() with_unit_intercepts(MCMChpoisson, 0),
  rhierNegbinRw = function() {
    units <- lapply(split(seq_along(y), unit), function(rows) list(y = y[rows], X = X[rows, ]))
    alpha <<- 1  # as for rnegbinRw
    prior <- c(list(Deltabar = matrix(0, 1, ncol(X)), Adelta = matrix(0.01), a = 1.5, b = 0.1), wishart(ncol(X)))
    out <- clocked(rhierNegbinRw(list(regdata = units), prior, mcmc))
    cbind(out$Deltadraw, spreads(out$Vbetadraw), correlations(out$Vbetadraw), out$alphadraw)
  },
  runireg = function() {
    out <- clocked(runireg(list(y = y, X = X), c(vague(), nu = 3, ssq = scale / 1.5), mcmc))
    cbind(out$betadraw, sqrt(out$sigmasqdraw))
  },
  MCMCregress = function() with_sigma(mcmcpack(MCMCregress, c0 = 3, d0 = 2 * scale)),
  MCMCtobit = function() with_sigma(mcmcpack(MCMCtobit, c0 = 3, d0 = 2 * scale, below = limits[1], above = limits[2])),
  MCMClogit = function() mcmcpack(MCMClogit, tune = 2.4 / sqrt(ncol(X))),
  MCMCpoisson = function() mcmcpack(MCMCpoisson, tune = 2.4 / sqrt(ncol(X))),
  MCMCoprobit = function() mcmcpack(MCMCoprobit, tune = 0.08),
  rbprobitGibbs = function() clocked(rbprobitGibbs(list(y = y, X = X), vague(), mcmc))$betadraw,
  rnegbinRw = function() {
    # It looks up a global `alpha`. And its walk on the log has no Jacobian, which one more in the shape makes up for.
    alpha <<- 1
    out <- clocked(rnegbinRw(list(y = y, X = X), c(vague(), a = 1.5, b = 0.1), mcmc))
    cbind(out$betadraw, out$alphadraw)
  },
  rmultireg = function() {
    prior <- wishart(ncol(y))
    settings <- list(y, X, matrix(0, ncol(X), ncol(y)), vague()$A, prior$nu, prior$V)
    out <- clocked(lapply(seq_len(mcmc$R), function(draw) do.call(rmultireg, settings)))
    cbind(t(sapply(out, function(own) own$B)), upper(t(sapply(out, function(own) own$Sigma))))
  },
  rsurGibbs = function() {
    width <- ncol(X) / ncol(y)
    equations <- lapply(seq_len(ncol(y)), function(j) list(y = y[, j], X = X[, (j - 1) * width + seq_len(width)]))
    out <- clocked(rsurGibbs(list(regdata = equations), c(vague(), nu = ncol(y) + 3), mcmc))
    cbind(out$betadraw, upper(out$Sigmadraw))
  },
  rivGibbs = function() {
    first <- vague(ncol(Z))
    second <- vague(ncol(X) + 1)
    prior <- list(md = first$betabar, Ad = first$A, mbg = second$betabar, Abg = second$A, nu = 4, V = diag(0.01, 2))
    out <- clocked(rivGibbs(list(y = y[, 1], x = y[, 2], w = X, z = Z), prior, mcmc))
    cbind(out$gammadraw, out$betadraw, out$deltadraw, unclass(out$Sigmadraw)[, c(4, 2, 1)])
  },
  rmnlIndepMetrop = function() clocked(rmnlIndepMetrop(list(p = nrow(X) / length(y), y = y, X = X), vague(), mcmc))$betadraw,
  rmnpGibbs = function() {
    size <- nrow(X) / length(y)
    out <- clocked(rmnpGibbs(list(p = size + 1, y = y, X = X), c(vague(), wishart(size)), mcmc))
    first <- out$sigmadraw[, 1]
    cbind(unclass(out$betadraw) / sqrt(first), upper(out$sigmadraw)[, -1] / first)
  },
  rmvpGibbs = function() {
    size <- ncol(y)
    inputs <- list(p = size, y = as.vector(t(y)), X = kronecker(rep(1, nrow(y)), diag(size)))
    out <- clocked(rmvpGibbs(inputs, c(vague(size), wishart(size)), mcmc))
    cbind(unclass(out$betadraw) / spreads(out$sigmadraw), correlations(out$sigmadraw))
  },
  rnmixGibbs = function() {
    prior <- c(list(ncomp = 2, Mubar = c(0, 0), A = matrix(0.01), a = c(5, 5), nu = 5, V = diag(2)))
    out <- clocked(rnmixGibbs(list(y = y), prior, mcmc))$nmix
    t(sapply(seq_along(out$compdraw), function(draw) {
      means <- sapply(out$compdraw[[draw]], function(own) own$mu)
      squares <- means^2 + sapply(out$compdraw[[draw]], function(own) diag(solve(tcrossprod(own$rooti))))
      centre <- means %*% out$probdraw[draw, ]
      c(centre, sqrt(squares %*% out$probdraw[draw, ] - centre^2))
    }))
  },
  rhierLinearModel = function() {
    units <- lapply(split(seq_along(y), unit), function(rows) list(y = y[rows], X = X[rows, ]))
    prior <- list(Deltabar = matrix(0, 1, ncol(X)), A = matrix(0.01), nu.e = 3, ssq = rep(scale / 1.5, length(units)))
    out <- clocked(rhierLinearModel(list(regdata = units), c(prior, wishart(ncol(X))), mcmc))
    cbind(out$Deltadraw, spreads(out$Vbetadraw), correlations(out$Vbetadraw))
  },
  rhierMnlRwMixture = function() {
    size <- nrow(X) / length(y)
    units <- lapply(split(seq_along(y), unit), function(own) list(y = y[own], X = X[rep(own - 1, each = size) * size + 1:size, ]))
    inputs <- c(list(p = size, lgtdata = units), if (exists("Z")) list(Z = Z))
    out <- clocked(rhierMnlRwMixture(inputs, c(list(ncomp = 1, Amu = 0.01), wishart(ncol(X))), mcmc))
    means <- t(sapply(out$nmix$compdraw, function(own) own[[1]]$mu))
    flat <- t(sapply(out$nmix$compdraw, function(own) solve(tcrossprod(own[[1]]$rooti))))
    cbind(means, spreads(flat), correlations(flat), out$Deltadraw)
  }
)

writeBin(as.vector(t(unclass(samplers[[arguments[1]]]()))), file.path(folder, "draws.bin"))
cat(seconds)
