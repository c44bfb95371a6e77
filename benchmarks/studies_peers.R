# Called by studies.py: Rscript studies_peers.R TABLES.csv COPIES.csv FUNCTION COPIES
# Each function is given the study's true model, and returns a list of completed tables. mice iterates its default
# five times. jomo's default of 1,000 iterations between copies is cut to 100.
arguments <- commandArgs(trailingOnly = TRUE)
m <- as.integer(arguments[4])
suppressPackageStartupMessages({
  library(mice)
  library(jomo)
  library(lme4)
  library(pan)
})

# In a predictor's code, -2 marks the cluster, 1 a fixed effect, 2 a random slope too, and 3 the cluster's mean too.
two_level <- function(table, method, ...) {
  codes <- list(...)
  methods <- setNames(rep("", ncol(table)), names(table))
  methods[names(codes)] <- method
  predictors <- 0 * make.predictorMatrix(table)
  for (name in names(codes)) predictors[name, ] <- codes[[name]]
  complete(mice(table, m, methods, predictors, printFlag = FALSE), "all")
}

cluster_trial <- function(table) two_level(table, "2l.pan", y = c(-2, 1, 1, 0))
binary_cluster_trial <- function(table) two_level(table, "2l.bin", y = c(-2, 1, 1, 0))
centres <- function(table) two_level(table, "2l.pan", x = c(-2, 1, 0, 3))

level_two <- function(table) {
  two_level(table, c("2lonly.norm", "2lonly.pmm"), w = c(-2, 0, 1, 1, 1), urban = c(-2, 1, 0, 1, 1))
}

growth_curves <- function(table) {
  two_level(transform(table, both = arm * time), "2l.pan", y = c(-2, 2, 1, 0, 1))
}

random_slopes <- function(table) {
  capture.output(long <- jomo.lmer(y ~ x + (1 + x | clinic), table, nburn = 1000, nbetween = 100, nimp = m, output = 0))
  lapply(seq_len(m), function(k) transform(table, x = long$x[long$Imputation == k]))
}

by_arm <- function(table) {
  arms <- lapply(split(table, table$arm), function(arm) mice(arm[-1], m, "norm", printFlag = FALSE))
  lapply(seq_len(m), function(k) {
    for (arm in names(arms)) table[table$arm == arm, -1] <- complete(arms[[arm]], k)
    table
  })
}

wide_form <- function(table, placebo_only = FALSE) {
  first <- table[table$visit == 1, ]
  visits <- matrix(table$y, nrow(first), byrow = TRUE)
  wide <- data.frame(first[if (placebo_only) "base" else c("arm", "base")], visits)
  imputed <- mice(wide, m, "norm", ignore = placebo_only & first$arm == 1, printFlag = FALSE)
  lapply(complete(imputed, "all"), function(copy) transform(table, y = c(t(copy[tail(names(copy), ncol(visits))]))))
}

copy_reference <- function(table) wide_form(table, placebo_only = TRUE)

tables <- read.csv(arguments[1], na.strings = "")
copies <- lapply(split(tables, tables$study), function(table) {
  study <- table$study[1]
  set.seed(study)
  took <- system.time(made <- suppressMessages(suppressWarnings(get(arguments[3])(table[-1]))), gcFirst = FALSE)
  cbind(study, seconds = took[[1]] + took[[2]], copy = rep(seq_len(m), each = nrow(table)), do.call(rbind, made))
})
write.csv(do.call(rbind, copies), arguments[2], row.names = FALSE)
