"""Loads only the records that have changed since the cursor."""
