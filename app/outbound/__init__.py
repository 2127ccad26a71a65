"""The one door to customers' servers: address guard, transport, signature and error codes."""
