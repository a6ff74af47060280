"""The classical analyses of variance. They read a model's design, and fit nothing."""
