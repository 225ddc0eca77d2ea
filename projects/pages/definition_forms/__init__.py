"""A form for any definition, as a part of an editor's draft."""
