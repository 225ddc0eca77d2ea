"""Goes past the limits that the manual states, as a user would. Each must be refused soon and in little memory."""
