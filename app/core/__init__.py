"""Settings, database, Redis, encryption, languages and logging."""
