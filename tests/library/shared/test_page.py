"""The example of docs/shared-store.md runs, and docs/formats.md reads a real file."""

import os
import struct

import pytest

from support.transcripts import blocks, check_transcript

MASK = 2**64 - 1
FIXED_WINDOW = 2


def test_the_example(root, command, tmp_path):
    page = (root / "docs" / "shared-store.md").read_text()
    environment = {"PATH": f"{command.parent}:{os.environ['PATH']}"}
    check_transcript(blocks(page, "console")[0], tmp_path, environment)


def sip_round(v):
    for a, b, bits, swap in (
        (0, 1, 13, True),
        (2, 3, 16, False),
        (0, 3, 21, False),
        (2, 1, 17, True),
    ):
        v[a] = (v[a] + v[b]) & MASK
        v[b] = (v[b] << bits & MASK | v[b] >> 64 - bits) ^ v[a]
        if swap:
            v[a] = v[a] << 32 & MASK | v[a] >> 32


def siphash13(k0, k1, data):
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [key ^ constant for key, constant in zip((k0, k1, k0, k1), constants, strict=True)]
    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        v[3] ^= word
        sip_round(v)
        v[0] ^= word
    v[2] ^= 0xFF
    for _ in range(3):
        sip_round(v)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


@pytest.mark.parametrize(
    ("prefix", "name", "count"), [(b"", b"", 3), (b"", b"login", 1), (b"app", b"", 2)]
)
def test_the_format_finds_an_entry_of_the_fixture(root, prefix, name, count):
    file = (root / "tests/library/shared" / "version-1.store").read_bytes()
    magic, version, ready, groups, k0, k1 = struct.unpack_from("<8sIIQQQ", file)
    assert (magic, version, ready) == (b"TIDEGATE", 1, 1)
    entries_at = 4096 + -(-groups * 320 // 4096) * 4096
    assert len(file) == entries_at + groups * 256 * 32

    identity = struct.pack("<4Q", FIXED_WINDOW, 0 if name else 7, 60_000_000, 0) + name
    p = siphash13(k0 ^ MASK, k1, prefix) if prefix else k1
    wanted = siphash13(k0, k1, b"a") ^ siphash13(k0 ^ MASK, p, identity)
    group = (wanted >> 32) * groups >> 32
    home = (wanted & 0xFFFF) * 249 >> 16
    entries = list(struct.iter_unpack("<4Q", file[entries_at + group * 8192 :][:8192]))
    slot = [entry[0] for entry in entries].index(wanted, home, home + 8)
    assert file[4096 + group * 320 + 64 + slot] == (wanted >> 16 & 0xFF or 1)
    _, rank, used, previous = entries[slot]
    assert (rank & 2**53 - 1, used, previous) == (1_700_000_040_000_000, count, 0)
