"""The kinds of transform. Each is its options and a `build`, and loads no Arrow until that is called."""
