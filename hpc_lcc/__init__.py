"""Coded computing for MPI: exact results despite slow, dead, lying or curious workers."""
