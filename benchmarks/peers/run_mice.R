# Called by run_mice.py: Rscript run_mice.R FOLDER METHOD COPIES SEED
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
method <- if (arguments[2] == "default") NULL else arguments[2]
copies <- as.integer(arguments[3])
suppressPackageStartupMessages(library(mice))

table <- read.csv("train.csv", blank.lines.skip = FALSE)
categories <- startsWith(names(table), "category")
table[categories] <- lapply(table[categories], factor)

# By default mice leaves a collinear column unfilled, and refuses categories with many levels.
seconds <- system.time(
  imputed <- mice(table, m = copies, method = method, seed = as.integer(arguments[4]), printFlag = FALSE,
                  remove.collinear = FALSE, nnet.MaxNWts = 1e5)
)

for (number in seq_len(copies)) {
  write.csv(complete(imputed, number), paste0(number, ".csv"), row.names = FALSE)
}
writeLines(c(as.character(packageVersion("mice")), seconds[["elapsed"]],
             seconds[["user.self"]] + seconds[["sys.self"]], readLines("/proc/self/status")), "run.txt")
