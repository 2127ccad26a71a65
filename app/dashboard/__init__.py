"""The server-rendered pages under /profil."""
