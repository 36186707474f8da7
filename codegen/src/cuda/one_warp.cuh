// A block of one warp needs no barrier. A vote may itself store, so it comes before the wait.
#define __syncthreads() __syncwarp()
#define __syncthreads_or(vote) [](bool own) { return __syncwarp(), __any_sync(0xffffffffu, own); }(vote)
#define __syncthreads_and(vote) (!__syncthreads_or(!(vote)))

