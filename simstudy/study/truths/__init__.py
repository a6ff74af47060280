"""The true value of each fitted term, from comparing its model with the generating one."""
