"""The pages for support and operators, under /console."""
