/* BLAKE2b (RFC 7693), by which Redis keys are named. */
#include "redis/protocol/protocol.h"

enum { BLOCK = 128, ROUNDS = 12 };

static const uint64_t initial[8] = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b,
                                    0xa54ff53a5f1d36f1, 0x510e527fade682d1, 0x9b05688c2b3e6c1f,
                                    0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};

static const unsigned char schedule[10][16] = {
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
    {14, 10, 4, 8, 9, 15, 13, 6, 1, 12, 0, 2, 11, 7, 5, 3},
    {11, 8, 12, 0, 5, 2, 15, 13, 10, 14, 3, 6, 7, 1, 9, 4},
    {7, 9, 3, 1, 13, 12, 11, 14, 2, 6, 5, 10, 4, 0, 15, 8},
    {9, 0, 5, 7, 2, 4, 10, 15, 14, 1, 11, 12, 6, 8, 3, 13},
    {2, 12, 6, 10, 0, 11, 8, 3, 4, 13, 7, 5, 15, 14, 1, 9},
    {12, 5, 1, 15, 14, 13, 4, 10, 0, 7, 6, 3, 9, 2, 8, 11},
    {13, 11, 7, 14, 12, 1, 3, 9, 5, 0, 15, 4, 8, 6, 2, 10},
    {6, 15, 14, 9, 11, 3, 0, 8, 12, 2, 13, 7, 1, 4, 10, 5},
    {10, 2, 8, 4, 7, 6, 1, 5, 15, 11, 9, 14, 3, 12, 13, 0}};

static inline uint64_t rotate(uint64_t word, int bits) {
  return word >> bits | word << (64 - bits);
}

static inline void mix(uint64_t v[16], int a, int b, int c, int d, uint64_t x, uint64_t y) {
  v[a] += v[b] + x;
  v[d] = rotate(v[d] ^ v[a], 32);
  v[c] += v[d];
  v[b] = rotate(v[b] ^ v[c], 24);
  v[a] += v[b] + y;
  v[d] = rotate(v[d] ^ v[a], 16);
  v[c] += v[d];
  v[b] = rotate(v[b] ^ v[c], 63);
}

static void compress(uint64_t state[8], const unsigned char *block, uint64_t total, bool last) {
  uint64_t m[16], v[16];
  for (size_t i = 0; i < 16; i++)
    m[i] = tg_load_word(block + 8 * i);
  memcpy(v, state, sizeof initial);
  memcpy(v + 8, initial, sizeof initial);
  v[12] ^= total;
  if (last)
    v[14] = ~v[14];
#pragma GCC unroll 12
  for (int round = 0; round < ROUNDS; round++) {
    const unsigned char *s = schedule[round % 10];
    mix(v, 0, 4, 8, 12, m[s[0]], m[s[1]]);
    mix(v, 1, 5, 9, 13, m[s[2]], m[s[3]]);
    mix(v, 2, 6, 10, 14, m[s[4]], m[s[5]]);
    mix(v, 3, 7, 11, 15, m[s[6]], m[s[7]]);
    mix(v, 0, 5, 10, 15, m[s[8]], m[s[9]]);
    mix(v, 1, 6, 11, 12, m[s[10]], m[s[11]]);
    mix(v, 2, 7, 8, 13, m[s[12]], m[s[13]]);
    mix(v, 3, 4, 9, 14, m[s[14]], m[s[15]]);
  }
  for (size_t i = 0; i < 8; i++)
    state[i] ^= v[i] ^ v[i + 8];
}

void tg_blake2b(const void *bytes, size_t length, unsigned char digest[TG_DIGEST_SIZE]) {
  const unsigned char *input = bytes;
  uint64_t state[8];
  memcpy(state, initial, sizeof initial);
  state[0] ^= 0x01010000 | TG_DIGEST_SIZE;

  size_t done = 0;
  for (; length - done > BLOCK; done += BLOCK)
    compress(state, input + done, done + BLOCK, false);
  unsigned char last[BLOCK] = {0};
  if (length > 0)
    memcpy(last, input + done, length - done);
  compress(state, last, length, true);
  tg_store_word(digest, state[0]);
  tg_store_word(digest + 8, state[1]);
}
