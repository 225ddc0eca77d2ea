"""What became of each row, kept in encrypted sheets."""
