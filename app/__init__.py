"""The webhook service of ratum. docs/architecture.md is the map."""
