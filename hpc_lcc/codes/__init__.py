"""The coding schemes. Each is a short description, which one engine runs."""
