"""What an operator looks at and runs: status, metrics, backup and re-encryption."""
