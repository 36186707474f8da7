// Copies scattered elements into consecutive words of host memory, so that they take one transfer.

typedef unsigned long long u64;

struct Gather {
  u64* words;
  struct { const unsigned char* address; u64 bytes; } elements[MOST_GATHERED];
};

extern "C" __global__ void gather(const Gather g) {
  u64 word = 0;
  for (u64 i = 0; i < g.elements[threadIdx.x].bytes; i++) word |= u64(g.elements[threadIdx.x].address[i]) << 8 * i;
  g.words[threadIdx.x] = word;
}
