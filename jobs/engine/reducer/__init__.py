"""Loads only the keys whose rows differ from those that were loaded before."""
