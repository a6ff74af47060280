# Time the fits of one package. Each line of input is a call of `time_fits`, and is answered by
# a line that begins with "seconds".
suppressMessages(suppressWarnings(library(commandArgs(TRUE), character.only = TRUE)))
spent <- function() sum(proc.time()[1:2])
warm <- FALSE

# CPU seconds for a fit, or NaN if none succeeds. A fit that fails is not counted.
time_fits <- function(paths, prepare, fit, seconds) {
  once <- function(path) {
    d <- prepare(read.csv(path, stringsAsFactors = TRUE))
    began <- spent()
    fitted <- try(suppressMessages(suppressWarnings(fit(d))), silent = TRUE)
    if (inherits(fitted, "try-error")) NA else spent() - began
  }
  # The first fit loads code, which matters little beside a long one.
  times <- once(paths[1])
  if (!isTRUE(times > if (warm) 0.5 else 20)) times <- NULL
  warm <<- TRUE
  while (sum(times, na.rm = TRUE) < seconds && sum(is.na(times)) < 3 * length(paths)) {
    times <- c(times, once(paths[length(times) %% length(paths) + 1]))
  }
  mean(times, na.rm = TRUE)
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  cat("\nseconds", eval(parse(text = line)), "\n")
  flush(stdout())
}
