"""The JSON API for customers and the platform."""
