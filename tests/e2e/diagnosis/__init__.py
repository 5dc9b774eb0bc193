"""Finding the first NaN, and the rank that is wrong."""
