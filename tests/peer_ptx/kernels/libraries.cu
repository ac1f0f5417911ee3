// Kernels built on NVIDIA's own libraries, whose synchronisation is known to be right. Each runs as 128 threads.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>
#include <mma.h>

namespace cg = cooperative_groups;
#define KERNEL extern "C" __global__ void

KERNEL scan(const int* x, int* out) {
  using Scan = cub::BlockScan<int, 128>;
  __shared__ Scan::TempStorage storage;
  Scan(storage).InclusiveSum(x[threadIdx.x], out[threadIdx.x]);
}

KERNEL sort(const int* x, int* out) {
  using Sort = cub::BlockRadixSort<int, 128, 1>;
  __shared__ Sort::TempStorage storage;
  int keys[1] = {x[threadIdx.x]};
  Sort(storage).Sort(keys);
  out[threadIdx.x] = keys[0];
}

KERNEL sum_over_two_warps(const int* x, int* out) {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  out[threadIdx.x] = cg::reduce(tile, x[threadIdx.x], cg::plus<int>());
}

KERNEL copy_with_barrier(const int* x, int* out) {
  __shared__ alignas(16) int tile[128];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  auto block = cg::this_thread_block();
  if (threadIdx.x == 0) init(&barrier, 128);
  block.sync();
  cuda::memcpy_async(block, tile, x, cuda::aligned_size_t<16>(512), barrier);
  barrier.arrive_and_wait();
  out[threadIdx.x] = tile[127 - threadIdx.x];
}

KERNEL pipeline(const int* x, int* out) {
  __shared__ alignas(16) int ring[2][128];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto pipe = cuda::make_pipeline(block, &state);
  int total = 0;
  for (int step = 0, fetched = 0; step < 8; ++step) {
    for (; fetched < 8 && fetched < step + 2; ++fetched) {
      pipe.producer_acquire();
      cuda::memcpy_async(block, ring[fetched % 2], x + 128 * fetched, 512, pipe);
      pipe.producer_commit();
    }
    pipe.consumer_wait();
    total += ring[step % 2][127 - threadIdx.x];
    pipe.consumer_release();
  }
  out[threadIdx.x] = total;
}

KERNEL sum_under_semaphore(const int* x, int* out) {
  using Lock = cuda::binary_semaphore<cuda::thread_scope_block>;
  __shared__ Lock lock;
  if (threadIdx.x == 0) new (&lock) Lock(1);
  __syncthreads();
  lock.acquire();
  out[0] += x[threadIdx.x];
  lock.release();
}

KERNEL divide_128_bits(const int* x, int* out) {
  __int128 a = ((__int128)x[threadIdx.x] << 70) + 12345;
  out[threadIdx.x] = a * x[threadIdx.x + 1] / (a >> 40 | 1) >> 40;
}

KERNEL square_with_wmma(const int* x, int* out) {
  using namespace nvcuda::wmma;
  __shared__ alignas(32) half a[256];
  __shared__ alignas(32) float c[256];
  for (int i = threadIdx.x; i < 256; i += 128) a[i] = x[i];
  __syncthreads();
  if (threadIdx.x < 32) {
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sums;
    fill_fragment(sums, 0);
    load_matrix_sync(left, a, 16);
    load_matrix_sync(right, a, 16);
    mma_sync(sums, left, right, sums);
    store_matrix_sync(c, sums, 16, mem_row_major);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += 128) out[i] = c[i];
}

KERNEL __cluster_dims__(2, 1, 1) cluster_histogram(const int* x, int* out) {
  __shared__ int bins[64];
  auto cluster = cg::this_cluster();
  if (threadIdx.x < 64) bins[threadIdx.x] = 0;
  cluster.sync();
  int key = x[blockIdx.x * 128 + threadIdx.x];
  atomicAdd(cluster.map_shared_rank(bins, key / 64) + key % 64, 1);
  cluster.sync();
  if (threadIdx.x < 64) out[cluster.block_rank() * 64 + threadIdx.x] = bins[threadIdx.x];
}
