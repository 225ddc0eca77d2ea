"""The portal's own database. Each backend here makes its server compare, store and lock as PostgreSQL does."""
