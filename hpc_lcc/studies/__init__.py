"""Parameter sweeps from one TOML file: running them, storing their rounds, and drawing their figures."""
