"""The one source of random bits.

Bits are addressed, not stored. Word `index` of the stream for (node, query) is one half of

    AES-256(key, [node // 2, index, query])      as 32, 32 and 64 bits, little-endian,

and the parity of the node chooses the half. Distinct addresses thus use distinct blocks or distinct
halves of one, and are independent for anyone who cannot tell AES from random. Reading an address
again gives the same bits, so no retry or second worker can measure anything twice.
"""

import hashlib
import hmac
import secrets
from collections.abc import Iterator
from itertools import count

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tallyveil.arrays import Ints
from tallyveil.jit import kernel


def fresh_key() -> bytes:
    return secrets.token_bytes(32)


def simulation_key(seed: int) -> bytes:
    """A key that anyone can work out, and that therefore protects nothing."""
    return hashlib.sha256(f"tallyveil simulation {seed}".encode()).digest()


def derived_key(key: bytes, purpose: str) -> bytes:
    """A key for one purpose, which is independent of the key for any other (HMAC-SHA-256)."""
    return hmac.digest(key, purpose.encode(), "sha256")


class Randomness:
    def __init__(self, key: bytes) -> None:
        # ECB applies the bare block cipher to each address, which is what makes the bits addressable.
        self._cipher = Cipher(algorithms.AES256(key), modes.ECB())

    def words(self, nodes: range, queries: Ints, indices: range) -> Ints:
        """64 random bits for each [index, query, node], with `nodes` widened to whole pairs."""
        if nodes.stop > 2**32 or indices.stop > 2**31:
            raise OverflowError("The address does not fit in a block.")
        first_pair, skip = divmod(nodes.start, 2)
        pairs = (skip + len(nodes) + 1) // 2
        blocks = _blocks(first_pair, pairs, queries, indices.start, len(indices))
        words = np.empty(blocks.size + 2, np.int64)  # the cipher asks for a spare block
        self._cipher.encryptor().update_into(blocks.view(np.uint8).data, words.view(np.uint8).data)
        return words[:-2].reshape(len(indices), len(queries), 2 * pairs)

    def at(self, addresses: Ints) -> Ints:
        """64 random bits for each pair of words. These addresses may repeat those of `words`, so use another key."""
        return np.frombuffer(self._cipher.encryptor().update(addresses.astype("<i8").tobytes()), "<i8")[::2]

    def stream(self, node: int, query: int) -> Iterator[int]:
        """The endless words of one address, unsigned."""
        for index in count(step=8):
            pairs = self.words(range(node, node + 1), np.array([query]), range(index, index + 8))
            yield from pairs[:, 0, node % 2].view(np.uint64).tolist()


@kernel
def _blocks(first_pair: int, pairs: int, queries: Ints, first_index: int, indices: int) -> Ints:
    blocks = np.empty((indices, len(queries), pairs, 2), np.int64)
    for index in range(indices):
        for row in range(len(queries)):
            for pair in range(pairs):
                blocks[index, row, pair, 0] = (first_index + index) << 32 | (first_pair + pair)
                blocks[index, row, pair, 1] = queries[row]
    return blocks.ravel()
