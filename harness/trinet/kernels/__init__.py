"""The hot loops, which Numba compiles. Importing any of them takes a third of a second, so callers do it on use."""
