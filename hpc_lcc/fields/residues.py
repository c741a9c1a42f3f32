"""Integers modulo several primes at once, one lane for each."""

import math
import os
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from hpc_lcc.fields.primes import storage_dtype
from hpc_lcc.fields.ring import Array, Mixer, Pause


class Residues:
    """The ring of integers modulo the product of `primes`. Entries are 0..p-1."""

    def __init__(self, primes: Sequence[int]) -> None:
        self.primes = tuple(map(int, primes))
        self.lanes = len(self.primes)
        self.dtype = storage_dtype(self.primes)
        self._wide: Any = np.int64 if max(self.primes) < 2**16 else object

    def _moduli(self, ndim: int) -> Array:
        return np.array(self.primes, self._wide).reshape(-1, *[1] * (ndim - 1))

    def _reduce(self, a: Array) -> Array:
        return (a % self._moduli(a.ndim)).astype(self.dtype)

    def lift(self, values: Array, out: Array | None = None) -> Array:
        values = np.asarray(values)
        if out is None:
            out = np.empty((self.lanes, *values.shape), self.dtype)
        if values.dtype != object:
            values = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64)
        for lane, prime in enumerate(self.primes):
            out[lane] = values % prime
        return out

    def lift_floats(self, values: Array, exponent: int, out: Array | None = None) -> Array:
        scale = Fraction(2) ** -exponent
        whole = [int(Fraction(float(x)) * scale) for x in values.flat]
        return self.lift(np.array(whole, object).reshape(values.shape), out)

    def random(self, out: Array) -> Array:
        for lane, prime in enumerate(self.primes):
            found = np.empty(0, self.dtype)
            while found.size < out[lane].size:
                draws = np.frombuffer(os.urandom(out[lane].nbytes + 64), self.dtype)
                draws = draws & (2 ** prime.bit_length() - 1)
                found = np.concatenate([found, draws[draws < prime]])
            out[lane] = found[: out[lane].size].reshape(out.shape[1:])
        return out

    def in_range(self, a: Array) -> bool:
        return all(int(a[lane].max(initial=0)) < prime for lane, prime in enumerate(self.primes))

    def integers(self, a: Array, out: Array | None = None) -> Array:
        modulus = math.prod(self.primes)
        weights = [modulus // p * pow(modulus // p, -1, p) for p in self.primes]
        flat = a.reshape(self.lanes, -1).astype(object)
        total = np.array(weights, object) @ flat
        values = ((total + modulus // 2) % modulus - modulus // 2).reshape(a.shape[1:])
        try:
            values = values.astype(np.int64)
        except OverflowError:
            return values
        if out is None:
            return values
        out[...] = values
        return out

    def floats(self, a: Array, scale: Fraction) -> Array:
        values = [float(int(x) * scale) for x in self.integers(a).flat]
        return np.array(values, np.float64).reshape(a.shape[1:])

    def linear(self, coefficients: Sequence[Any], terms: Sequence[Array]) -> Array:
        total: Any = 0
        for coefficient, term in zip(coefficients, terms, strict=True):
            weights = np.array([int(coefficient) % p for p in self.primes], self._wide)
            total = total + weights.reshape(-1, *[1] * (term.ndim - 1)) * term.astype(self._wide)
        return self._reduce(total)

    def multiply(self, a: Array, b: Array) -> Array:
        return self._reduce(a.astype(self._wide) * b.astype(self._wide))

    def power(self, a: Array, exponent: int) -> Array:
        result = a.copy()
        for bit in f"{exponent:b}"[1:]:
            result = self.multiply(result, result)
            if bit == "1":
                result = self.multiply(result, a)
        return result

    def inverse(self, a: Array) -> Array:
        lanes = [Residues([p]).power(a[i : i + 1], 2 * p - 3) for i, p in enumerate(self.primes)]
        return np.concatenate(lanes).astype(self.dtype)

    def sum(self, a: Array) -> Array:
        return self._reduce(a.astype(self._wide).sum(axis=2))

    def prod(self, a: Array) -> Array:
        result = np.ones(a.shape[:-1], self.dtype)
        for i in range(a.shape[-1]):
            result = self.multiply(result, a[..., i])
        return result

    def matmul(self, a: Array, b: Array, pause: Pause | None = None) -> Array:
        if pause:
            pause()
        if self.dtype == np.uint8:
            return self._reduce((a.astype(float) @ b.astype(float)).astype(np.int64))
        return self._reduce(a.astype(self._wide) @ b.astype(self._wide))

    def gram(self, a: Array, pause: Pause | None = None) -> Array:
        return self.matmul(a, a.swapaxes(2, 3), pause)

    def mixer(self, weights: Array) -> Mixer:
        def mix(sources: Sequence[Array], targets: Sequence[Array]) -> None:
            if len(targets):
                rows = np.stack(list(sources), axis=1) if len(sources) else targets[0][:, None][:, :0]
                mixed = self.matmul(weights[:, None], rows[:, None])
                for i, target in enumerate(targets):
                    target[...] = mixed[:, 0, i]

        return mix

    def warm_up(self) -> None:
        """Nothing is compiled yet."""
