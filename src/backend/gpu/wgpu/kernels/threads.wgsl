// How a kernel starts, how its threads share work, and how it fails. A block is a workgroup.
// `shaders.rs` describes the lines that begin with #.

#template entry
#use numbers
#use {{main HAS_SUBGROUPS}}
@group(0) @binding(0) var<uniform> arguments: array<vec4u, ARGUMENT_ROWS>;
// The launch that has failed, the complements of its value and position, the passes that have
// ended, and whether a loop was cut short.
@group(0) @binding(1) var<storage, read_write> fault: array<atomic<u32>, 8>;

var<private> thread: u32;
var<private> block: u32;
var<private> blocks: u32;
var<private> block_y: u32;
var<private> grid_thread: u32;
var<private> grid_threads: u32;

fn argument(at: u32) -> u32 { return arguments[at / 4u][at % 4u]; }

fn enter(own: u32, id: vec3u, count: vec3u) {
  thread = own;
  block = id.x;
  blocks = count.x;
  block_y = id.y;
  grid_thread = block * THREADS + thread;
  grid_threads = blocks * THREADS;
  zero = argument(4u * ARGUMENT_ROWS - 1u);
  read_arguments();
  run();
  // After 65,535 rounds of any loops, Mesa's software driver runs each loop once, and says nothing.
  if IS_SOFTWARE != 0u {
    var rounds = 0u;
    for (var bits = 4u + zero; bits != 0u; bits >>= 1u) { rounds++; }
    if rounds != 3u { atomicStore(&fault[5], 1u); }
  }
}

#template main_0
@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) own: u32, @builtin(workgroup_id) id: vec3u,
        @builtin(num_workgroups) count: vec3u) {
  enter(own, id, count);
}

#template main_1
var<private> subgroup: u32;
var<private> subgroups: u32;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) own: u32, @builtin(workgroup_id) id: vec3u,
        @builtin(num_workgroups) count: vec3u, @builtin(subgroup_id) own_subgroup: u32,
        @builtin(num_subgroups) subgroup_count: u32) {
  subgroup = own_subgroup;
  subgroups = subgroup_count;
  enter(own, id, count);
}

// Every thread of the block calls F, and gets the Ts of all, joined by J, which S does for a
// subgroup.
#template over_block_0(F, T, J, S)
var<workgroup> $F_parts: array<$T, THREADS>;

fn $F(own: $T) -> $T {
  $F_parts[thread] = own;
  workgroupBarrier();
  for (var apart = THREADS / 2u; apart > 0u; apart /= 2u) {
    if thread < apart { $F_parts[thread] = $J($F_parts[thread], $F_parts[thread + apart]); }
    workgroupBarrier();
  }
  let total = $F_parts[0];
  workgroupBarrier();
  return total;
}

#template over_block_1(F, T, J, S)
var<workgroup> $F_parts: array<$T, THREADS>;

fn $F(own: $T) -> $T {
  let part = $S(own);
  if subgroupBroadcastFirst(thread) == thread { $F_parts[subgroup] = part; }
  workgroupBarrier();
  var total = $F_parts[0];
  for (var other = 1u; other < subgroups; other++) { total = $J(total, $F_parts[other]); }
  workgroupBarrier();
  return total;
}

#template block_sum
#use {{over_block HAS_SUBGROUPS}}(block_sum, f32, plus, subgroupAdd)
fn plus(a: f32, b: f32) -> f32 { return a + b; }

#template block_sums
#use {{over_block HAS_SUBGROUPS}}(block_sums, vec4f, plus_fours, subgroupAdd)
fn plus_fours(a: vec4f, b: vec4f) -> vec4f { return a + b; }

#template block_max
#use {{over_block HAS_SUBGROUPS}}(block_max, u32, max, subgroupMax)

// After a fault the rest of a run still starts. So whatever could fail, follow an index or change
// lasting state has a guard, and does nothing once that is tripped.
#template guard
#takes fault_address: u64, launch: u64
fn tripped() -> bool {
  let failed = atomicLoad(&fault[0]);
  return failed != 0u && failed != launch.x;
}

// There are no 64-bit atomics. If several threads fail, the value may be any one's.
fn fail(position: u32, value: u32) {
  atomicMax(&fault[0], launch.x);
  atomicMax(&fault[2], ~value);
  atomicMax(&fault[3], ~position);
}

// It ends each pass. Metal can abandon one, and wgpu does not say so.
#kernel end_pass 1
fn run() { atomicAdd(&fault[4], 1u); }
