# Time the fits of one package. Each line of input ends in a call of `time_fit`, and is answered
# with its CPU seconds, or NaN if the fit failed.
suppressMessages(suppressWarnings(library(commandArgs(TRUE), character.only = TRUE)))
spent <- function() sum(proc.time()[1:2])

time_fit <- function(fit, d) {
  began <- spent()
  fitted <- try(suppressMessages(suppressWarnings(fit(d))), silent = TRUE)
  if (inherits(fitted, "try-error")) NaN else spent() - began
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  seconds <- eval(parse(text = line))
  cat("\nseconds", seconds, "\n")
  flush(stdout())
}
