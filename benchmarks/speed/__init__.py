"""Fits the constants of a rehearsal's cost model to a folder of timings, and judges it."""
