"""Arithmetic modulo primes, compiled for this CPU."""
