# Called by inference.py: Rscript inference_mice.R TABLES.csv COPIES.csv METHOD COPIES
arguments <- commandArgs(trailingOnly = TRUE)
method <- if (arguments[3] == "default") NULL else arguments[3]
suppressPackageStartupMessages(library(mice))

tables <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE)
copies <- lapply(split(tables, tables$study), function(table) {
  study <- table$study[1]
  imputed <- mice(table[-1], m = as.integer(arguments[4]), method = method, seed = study + 1, printFlag = FALSE)
  cbind(study, complete(imputed, "long"))
})
write.csv(do.call(rbind, copies), arguments[2], row.names = FALSE)
