"""The algorithms and their storages, on the C library."""
