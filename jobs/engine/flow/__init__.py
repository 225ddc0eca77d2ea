"""A mapping and its transforms are built into a flow of operations, which the rows then pass through."""
