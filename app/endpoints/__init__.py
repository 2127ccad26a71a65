"""Endpoints: their limit, secrets, fixed headers and health."""
