// Elementwise ops of one shape, alone or fused. The shader is compiled for its list of
// instructions, which `chain.cu` describes, so each index of `held` is a constant.

#kernel chain 256
#for T 8 #takes tensor_$T: address, tensor_$T: axes
#for N 16 #takes op_$N: instruction
#takes reads: const, instructions: const, count: u32, first: u32, may_fail: const
#use guard
#for T reads #use read(tensor_$T)
#for N instructions #use evaluate(op_$N, $Nu)
// An operand's sources are numbered: the results, then the tensors, then a constant.
const TENSOR = 16u;
const CONSTANT = 24u;
var<private> held: array<u32, CONSTANT + 1u>;

// It is settled, so that fusion changes no bit.
fn operand(source: u32, bits: u32) -> u32 {
  return select(held[source], bits, source == CONSTANT) | zero;
}

fn run() {
  if may_fail != 0u && tripped() { return; }
  for (var i = grid_thread; i < count; i += grid_threads) {
#for T reads held[TENSOR + $Tu] = tensor_$T_read(i);
#for N instructions op_$N_run(i);
  }
}

// Only CUDA needs `is_kept`.
#template instruction(S)
#takes $S_kind: const, $S_op: const, $S_dtype: const, $S_is_kept: u32
#takes $S_a: const, $S_a_bits: u32, $S_b: const, $S_b_bits: u32, $S_c: const, $S_c_bits: u32
#takes $S_stored_bytes: const, $S_to: const

#template read(X)
#use bound_1($X)
#use accessors($X)
fn $X_read(index: u32) -> u32 {
  if is_narrow($X_dtype) { return $X_half(index); }
  return $X_word($X_offset(index));
}

// It fails with the number of the instruction, counted from `first`, as its position.
#template evaluate(S, N)
#use {{kind $S_kind}}($S)
#use {{store $S_stored_bytes}}($S, {{tensor $S_to}})
fn $S_run(index: u32) {
  let a = operand($S_a, $S_a_bits);
  held[$N] = $S_value(a, operand($S_b, $S_b_bits), operand($S_c, $S_c_bits), first + $N);
  $S_store(index, held[$N]);
}

#template store_0(S, X)
fn $S_store(index: u32, bits: u32) {}

#template store_2(S, X)
#use atomic_bound($X)
fn $S_store(index: u32, bits: u32) { $X_put_half(index, bits); }

#template store_4(S, X)
#use bound_1($X)
#use accessors($X)
fn $S_store(index: u32, bits: u32) { $X_put($X_offset(index), bits); }

#template kind_0(S)
#use unary
fn $S_value(a: u32, b: u32, c: u32, at: u32) -> u32 {
  return bitcast<u32>({{unary $S_op}}(bitcast<f32>(a)));
}

#template kind_1(S)
#use integers
fn $S_value(a: u32, b: u32, c: u32, at: u32) -> u32 {
  return u32({{unary $S_op}}_integer(i32(a), at));
}

#template kind_2(S)
#use binary
fn $S_value(a: u32, b: u32, c: u32, at: u32) -> u32 {
  return bitcast<u32>({{binary $S_op}}(bitcast<f32>(a), bitcast<f32>(b)));
}

#template kind_3(S)
#use integers
fn $S_value(a: u32, b: u32, c: u32, at: u32) -> u32 {
  return u32({{binary $S_op}}_integers(i32(a), i32(b), at));
}

#template kind_4(S)
fn $S_value(a: u32, b: u32, c: u32, at: u32) -> u32 {
  return select(c, b, select(a, a & MAGNITUDE, $S_dtype == F32) != 0u);
}

#template kind_5(S)
#use conversion
fn $S_value(a: u32, b: u32, c: u32, at: u32) -> u32 {
  let bits = to_float32($S_dtype, a);
  if overflows($S_op, bits) { fail(at, 0u); }
  return from_float32($S_op, bits);
}
