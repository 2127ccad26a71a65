"""Commands, the process supervisor and the demo."""
