// A block of one warp needs no barrier.
#define __syncthreads() __syncwarp()
#define __syncthreads_or(vote) (__syncwarp(), __any_sync(0xffffffffu, vote))
#define __syncthreads_and(vote) (!__syncthreads_or(!(vote)))

