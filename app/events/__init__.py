"""The event catalogue, payloads, the feed and document state."""
