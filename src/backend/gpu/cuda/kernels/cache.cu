// All that lies between the projections and attention in decoding, as one kernel: rope on the
// queries and keys, and the casts and writes of the keys and values.
#include "move.cuh"
#include "rope.cuh"

constexpr unsigned THREADS = 512, WRITES = 2, MOST_VALUES = 2048;

// Rows of `width` values go to those of `to` that `indices` name. Those that have a 16-bit type
// already, as after a chain that ends in their cast, are only copied.
struct Write {
  Rope rows;
  View to;
  const int *indices;
  unsigned count, width;
};

struct Writes {
  Write all[WRITES];
  // Which of the fused steps each one's cast is.
  unsigned casts[WRITES];
};

// The first block writes, since it must know that no cast fails before it begins. The others rotate
// the queries.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
fill_cache(IN_PLACE Rope queries, float *rotated, IN_PLACE Writes writes, Guard guard) {
  __shared__ float values[MOST_VALUES];
  await_earlier_kernels();
  if (blockIdx.x > 0) {
    unsigned number = grid_thread() - blockDim.x;
    if (number < queries.pairs) queries.store(number, rotated);
    return;
  }
  bool tripped = guard.tripped();
  const Rope &first = writes.all[0].rows, &second = writes.all[1].rows;
  unsigned failed = WRITES;
#pragma unroll 1
  WITHIN_BLOCK(number, first.pairs + second.pairs) {
    unsigned which = number >= first.pairs;
    const Write &write = writes.all[which];
    if (is_narrow(write.rows.x.starts.dtype)) continue;
    Pair own = write.rows.pair(number - which * first.pairs);
    UNROLLED(i, 2) {
      values[which * first.count + own.at[i]] = own.values[i];
      if (overflows(write.to.dtype, own.values[i])) failed = min(failed, which);
    }
  }
  if (tripped) return;

#pragma unroll 1
  for (unsigned which = 0; which < WRITES; which++) {
    // This also keeps the writes in order, should both be to one memory.
    if (__syncthreads_or(failed == which)) {
      if (threadIdx.x == 0) guard.fail(writes.casts[which], 0);
      return;
    }
    const Write &write = writes.all[which];
#pragma unroll 1
    WITHIN_BLOCK(i, write.rows.count) {
      unsigned row = i / write.width, index = write.indices[row];
      // Of the positions that name one row, the last wins.
      bool wins = true;
      for (unsigned later = row + 1; later < write.count; later++)
        wins &= write.indices[later] != index;
      if (!wins) continue;
      const Rows &x = write.rows.x;
      unsigned target = index * write.width + i % write.width;
      if (!is_narrow(x.starts.dtype)) put_float(write.to, target, values[which * first.count + i]);
      else
        write.to.at<unsigned short>(target) =
            (&x.starts.at<unsigned short>(i / x.length))[i % x.length];
    }
  }
}
