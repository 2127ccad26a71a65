"""The mail outbox and its transports."""
