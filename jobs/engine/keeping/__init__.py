"""Copies of a step's rows, which stand in for a phase that is done."""
