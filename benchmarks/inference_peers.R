# Called by inference.py: Rscript inference_peers.R TABLES.csv COPIES.csv METHOD COPIES [FAMILY FORMULA]
arguments <- commandArgs(trailingOnly = TRUE)
method <- arguments[3]
m <- as.integer(arguments[4])
suppressPackageStartupMessages({
  library(mice)
  library(survival)
})

by_mice <- function(table) {
  complete(mice(table, m = m, method = if (method != "default") method, printFlag = FALSE), "all")
}

by_smcfcs <- function(table) {
  kinds <- sapply(table, function(column) if (length(unique(na.omit(column))) == 2) "logreg" else "norm")
  kinds[!sapply(table, anyNA) | names(table) == "y"] <- ""
  capture.output(imputed <- suppressWarnings(smcfcs::smcfcs(table, arguments[5], arguments[6], kinds, m = m)))
  imputed$impDatasets
}

# A censored regression of log(a) on the rest, whose parameters each copy draws anew.
by_tobit <- function(table) {
  below <- startsWith(as.character(table$a), "<")
  value <- log(as.numeric(sub("<", "", table$a)))
  others <- table[names(table) != "a"]
  fit <- survreg(Surv(value, !below, type = "left") ~ ., others, dist = "gaussian")
  lapply(seq_len(m), function(copy) {
    drawn <- MASS::mvrnorm(1, c(coef(fit), log(fit$scale)), vcov(fit))
    mean <- drop(model.matrix(~., others) %*% head(drawn, -1))
    sd <- exp(tail(drawn, 1))
    tail <- qnorm(runif(nrow(table)) * pnorm(value, mean, sd), mean, sd)
    transform(table, a = exp(ifelse(below, tail, value)))
  })
}

impute <- switch(method, smcfcs = by_smcfcs, tobit = by_tobit, by_mice)
tables <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE)
copies <- lapply(split(tables, tables$study), function(table) {
  study <- table$study[1]
  set.seed(study + 1)
  seconds <- sum(system.time(made <- impute(table[-1]))[1:2])
  do.call(rbind, lapply(seq_len(m), function(copy) cbind(study, copy, seconds, made[[copy]])))
})
write.csv(do.call(rbind, copies), arguments[2], row.names = FALSE)
