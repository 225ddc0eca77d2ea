"""Times every shape of data, format, action, transform and face once, to find the worst gap."""
