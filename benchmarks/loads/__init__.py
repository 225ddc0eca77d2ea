"""Whole loads from a source into a table: etlportal beside tuned dlt."""
