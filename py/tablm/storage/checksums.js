// XXH32 of each block of some bytes. It runs at several GB/s, which crypto.subtle's digests do not.
(() => {
  const [P1, P2, P3, P4, P5] = [0x9e3779b1 | 0, 0x85ebca77 | 0, 0xc2b2ae3d | 0, 0x27d4eb2f, 0x165667b1];
  const rotate = (value, bits) => (value << bits) | (value >>> (32 - bits));
  const round = (sum, word) => Math.imul(rotate((sum + Math.imul(word, P2)) | 0, 13), P1);

  /** Of the bytes from `start`, a multiple of four, up to `end`. `words` views the same memory. */
  function xxh32(bytes, words, start, end, seed) {
    let at = start >> 2;
    let hash = (seed + P5) | 0;
    if (end - start >= 16) {
      let a = (seed + P1 + P2) | 0, b = (seed + P2) | 0, c = seed | 0, d = (seed - P1) | 0;
      for (const last = (end >> 2) - 4; at <= last; at += 4) {
        a = round(a, words[at]);
        b = round(b, words[at + 1]);
        c = round(c, words[at + 2]);
        d = round(d, words[at + 3]);
      }
      hash = (rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18)) | 0;
    }
    hash = (hash + end - start) | 0;
    for (; at < end >> 2; at++) hash = Math.imul(rotate((hash + Math.imul(words[at], P3)) | 0, 17), P4);
    for (at *= 4; at < end; at++) hash = Math.imul(rotate((hash + Math.imul(bytes[at], P5)) | 0, 11), P1);
    hash = Math.imul(hash ^ (hash >>> 15), P2);
    hash = Math.imul(hash ^ (hash >>> 13), P3);
    return hash ^ (hash >>> 16);
  }

  /** Each block's seed is one more than the last, so a block in another's place is noticed too. */
  function compute(bytes, blockBytes, firstSeed) {
    const words = new Int32Array(bytes.buffer, bytes.byteOffset, bytes.length >> 2);
    return new Int32Array(Math.ceil(bytes.length / blockBytes)).map((_, block) => {
      const start = block * blockBytes;
      return xxh32(bytes, words, start, Math.min(start + blockBytes, bytes.length), (firstSeed + block) | 0);
    });
  }

  function match(bytes, blockBytes, firstSeed, stored) {
    const wanted = new Int32Array(stored.buffer);
    return compute(bytes, blockBytes, firstSeed).every((sum, block) => sum === wanted[block]);
  }

  return { compute, match };
})();
