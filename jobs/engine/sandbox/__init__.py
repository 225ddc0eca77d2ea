"""Users' SQL runs in DuckDB, in a process of its own that has nothing but the rows it is given."""
