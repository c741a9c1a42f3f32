"""The arithmetic that shares live in: residues modulo primes, or floating point."""
