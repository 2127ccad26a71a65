"""`make bench` and `make chaos`. Both run on loopback only, against servers that they start."""
