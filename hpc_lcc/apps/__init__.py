"""Applications of coded computing. Each module is a small library that takes a `Cluster`."""
