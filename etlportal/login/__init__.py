"""Who is asking: local accounts, the identity provider, and the guards that every request passes."""
