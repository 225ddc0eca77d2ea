"""Writes down what became of each row."""
