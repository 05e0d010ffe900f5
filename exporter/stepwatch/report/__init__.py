"""Reads a recorded run, and replays it through the engine into a report."""
