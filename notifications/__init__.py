"""Tells people about executions, by reading the events that `executions` records."""
