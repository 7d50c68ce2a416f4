// Attention for one query in each head, as in decoding. A block takes a head, and LANES threads take
// a key, with 16 bytes of it and of its value each. Those are of type DTYPE.
//
// Many keys go in parts, which blocks along y share, and the last block to finish joins. The parts
// depend only on the query's own keys, so its bits do not depend on the others.
#include "chunks.cuh"
#include "visible.cuh"

typedef Chunk<DTYPE> Values;

// A warp loads DEPTH keys for each of its SLOTS before it uses the first.
constexpr unsigned MAX_WARPS = 16, DEPTH = 4, SLOTS = WARP / LANES, OWN = 4 * Values::RUNS;
constexpr unsigned PASS = MAX_WARPS * DEPTH * SLOTS, PART_KEYS = 512, MOST_PARTS = 8;

// The thread's 16 bytes of a key or a value.
template <bool ALIGNED> __device__ __forceinline__ void load(Values &to, const char *row) {
  const byte *at = (const byte *)row + lane() % LANES * sizeof(Values);
  Words<4> words;
  if (ALIGNED) to = *(const Values *)at;
  else words.load(at), memcpy(&to, &words, sizeof to);
}

// Joins the slots of a warp.
template <class Join> __device__ __forceinline__ float over_slots(float value, Join join) {
#pragma unroll
  for (unsigned apart = LANES; apart < WARP; apart *= 2)
    value = join(value, __shfl_xor_sync(ALL_LANES, value, apart));
  return value;
}

// One thread's share of the work on a query.
struct Share {
  Four query[Values::RUNS], sums[Values::RUNS];
  Running running;

  // Takes the warp's keys from `first`, but none from `end`.
  template <bool ALIGNED>
  __device__ __forceinline__ void add(const Scores &s, const Visible &visible, const int *pages,
                                      const Keyed &k, const Keyed &v, unsigned first,
                                      unsigned end) {
    float scores[DEPTH];
    unsigned places[DEPTH];
    UNROLLED(i, DEPTH) {
      unsigned key = first + i * SLOTS + lane() / LANES;
      scores[i] = key < end ? visible.added(key) : minus_infinity();
      places[i] = key < end ? s.place(pages, key) : 0;
    }
    // A hidden key may hold NaN, so it is left as zeros.
    Values keys[DEPTH] = {}, values[DEPTH] = {};
    UNROLLED(i, DEPTH) {
      if (scores[i] == minus_infinity() || lane() % LANES * OWN >= s.q.length) continue;
      load<ALIGNED>(keys[i], k.at(places[i])), load<ALIGNED>(values[i], v.at(places[i]));
    }
    float greatest = minus_infinity();
    UNROLLED(i, DEPTH) {
      float dot = 0.0f;
      UNROLLED(run, Values::RUNS) {
        Four key = keys[i].run(0, run);
        UNROLLED(j, 4) dot = fmaf(query[run][j], key[j], dot);
      }
      scores[i] = s.score(over_warp<LANES>(dot, Sum()), scores[i]);
      greatest = fmaxf(greatest, scores[i]);
    }
    float fading = running.raise(over_slots(greatest, Greater()));
    UNROLLED(run, Values::RUNS) UNROLLED(j, 4) sums[run][j] *= fading;
    UNROLLED(i, DEPTH) {
      float weight = running.weight(scores[i]);
      running.total += weight;
      UNROLLED(run, Values::RUNS) {
        Four value = values[i].run(0, run);
        UNROLLED(j, 4) sums[run][j] = fmaf(weight, value[j], sums[run][j]);
      }
    }
  }
};

// Whether this block is the last of `count` to get here. Then it sees what they have written, and
// leaves the counter at zero again.
__device__ __forceinline__ bool arrives_last(unsigned *counter, unsigned count) {
  __threadfence();
  __syncthreads();
  bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, count - 1) == count - 1);
  __threadfence();
  return last;
}

// The strides are those from key to key. `sums` is [heads, MOST_PARTS, size], and `states` likewise.
extern "C" __global__ void __launch_bounds__(MAX_WARPS * WARP, 2)
attend_one(IN_PLACE Scores s, float *to, float *sums, Running *states, unsigned *counters,
           unsigned k_stride, unsigned v_stride, Guard guard) {
  __shared__ float warp_sums[MAX_WARPS][LANES * OWN];
  __shared__ Running warp_states[MAX_WARPS];
  unsigned head = blockIdx.x, group = head / s.per_group(), size = s.q.length;
  unsigned warp = threadIdx.x / WARP, column = lane() % LANES * OWN;
  Keyed k(s, s.k, group, k_stride), v(s, s.v, group, v_stride);
  const int *pages = s.pages_of(group);
  const float *query = s.q.row(head) + column;
  bool aligned = k.is_aligned() && v.is_aligned();
  await_earlier_kernels();

  Share own;
  bool tripped = guard.tripped();
  UNROLLED(run, Values::RUNS) own.query[run] = Four::from(query + 4 * run, column < size ? 4 : 0);
  Visible visible = s.visible(head, true);
  unsigned start = visible.keys.start, reach = max(visible.keys.reach, start);
  unsigned parts = min(max((reach - start + PART_KEYS - 1) / PART_KEYS, 1u), MOST_PARTS);
  unsigned span = (reach - start + parts - 1) / parts;
  if (tripped || blockIdx.y >= parts) return;
  to += head * size, sums += head * MOST_PARTS * size, states += head * MOST_PARTS;

#pragma unroll 1
  for (unsigned part = blockIdx.y; part < parts; part += gridDim.y) {
    own.running.start();
    UNROLLED(run, Values::RUNS) own.sums[run] = {};
    unsigned first = start + part * span, end = min(first + span, reach);
#pragma unroll 1
    for (first += warp * DEPTH * SLOTS; first < end; first += PASS) {
      if (aligned) own.add<true>(s, visible, pages, k, v, first, end);
      else own.add<false>(s, visible, pages, k, v, first, end);
    }
    own.running.total = over_slots(own.running.total, Sum());
    if (lane() == 0) warp_states[warp] = own.running;
    UNROLLED(run, Values::RUNS) UNROLLED(j, 4) {
      float sum = over_slots(own.sums[run][j], Sum());
      if (lane() < LANES) warp_sums[warp][column + 4 * run + j] = sum;
    }
    __syncthreads();
    WITHIN_BLOCK(at, size) {
      Running all;
      float sum = joined(warp_states, 1, warp_sums[0] + at, LANES * OWN, blockDim.x / WARP, all);
      if (parts == 1) to[at] = sum / all.divisor();
      else sums[part * size + at] = sum;
      if (parts > 1 && at == 0) states[part] = all;
    }
    if (parts == 1) return;
    __syncthreads();
  }
  if (gridDim.y > 1 && !arrives_last(counters + head, min(parts, gridDim.y))) return;
  WITHIN_BLOCK(at, size) {
    Running all;
    float sum = joined(states, 1, sums + at, size, parts, all);
    to[at] = sum / all.divisor();
  }
}
