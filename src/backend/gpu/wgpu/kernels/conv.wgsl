// Ops that slide a window over the planes of an image. A thread makes one value.

// Along the height or the width.
#template slide(S)
#takes $S_image: u32, $S_kernel: u32, $S_stride: u32, $S_padding: u32
#takes $S_dilation: u32, $S_places: u32
#use wide
// Where in the image a tap of a window is. In the padding on either side it is beyond the image.
fn $S_source(place: u32, tap: u32) -> u32 {
  return place * $S_stride + tap * $S_dilation - $S_padding;
}

// Where an undilated window begins and ends in the image.
fn $S_cover(place: u32) -> vec2u {
  let start = wide_product(place, $S_stride);
  let end = wide_sum(start, vec2u($S_kernel, 0u));
  let padded = select(vec2u(start.x, end.x), vec2u(0xffffffffu), vec2u(start.y, end.y) != vec2u());
  return min(max(padded, vec2u($S_padding)) - $S_padding, vec2u($S_image));
}

// The window whose `tap` is `at` this place of the image, or else the number of places.
fn $S_reader(at: u32, tap: u32) -> u32 {
  let before = wide_product(tap, $S_dilation);
  let start = at + $S_padding - before.x;
  let is_read = before.y == 0u && before.x <= at + $S_padding && start % $S_stride == 0u;
  return select($S_places, min(start / $S_stride, $S_places), is_read);
}

// The first undilated window that covers `at`, and the first after those that do.
fn $S_over(at: u32) -> vec2u {
  let padded = at + $S_padding;
  let first = select((padded - $S_kernel) / $S_stride + 1u, 0u, padded < $S_kernel);
  return vec2u(first, min(padded / $S_stride + 1u, $S_places));
}

#template windows
#takes down: slide, across: slide
fn area() -> u32 { return down_image * across_image; }
fn window_count() -> u32 { return down_places * across_places; }

fn run() {
  for (var i = grid_thread; i < count; i += grid_threads) { to_put_float(i, value_at(i)); }
}

#kernel im2col 256
#takes image: words, to: words, count: u32
#use windows
fn value_at(i: u32) -> f32 {
  let window = i % window_count();
  let depth = i / window_count();
  let line = depth / across_kernel;
  let y = down_source(window / across_places, line % down_kernel);
  let x = across_source(window % across_places, depth % across_kernel);
  if y >= down_image || x >= across_image { return 0.0; }
  return image_float(line / down_kernel * area() + y * across_image + x);
}

#kernel col2im 256
#takes base: words, columns: words, to: words, count: u32
#use windows
fn value_at(i: u32) -> f32 {
  var sum = base_float(i);
  for (var high = 0u; high < down_kernel; high++) {
    let y = down_reader(i % area() / across_image, high);
    for (var wide = 0u; wide < across_kernel && y < down_places; wide++) {
      let x = across_reader(i % across_image, wide);
      let depth = (i / area() * down_kernel + high) * across_kernel + wide;
      if x < across_places { sum += columns_float(depth * window_count() + y * across_places + x); }
    }
  }
  return sum;
}

#template pooling
#takes count: u32, takes_greatest: const
#use windows
#use division
// Of a window: where in its plane the first of its greatest values is, or else the area, and its
// sum.
struct Pooled { best: u32, sum: f32 }

fn pooled(plane: u32, y: u32, x: u32) -> Pooled {
  var found = Pooled(area(), 0.0);
  var top = 0u;
  let rows = down_cover(y);
  let columns = across_cover(x);
  for (var row = rows.x; row < rows.y; row++) {
    for (var at = row * across_image + columns.x; at < row * across_image + columns.y; at++) {
      let value = image_float(plane * area() + at);
      found = Pooled(select(found.best, at, rank_of(value) > top), found.sum + value);
      top = max(top, rank_of(value));
    }
  }
  return found;
}

fn averaged(sum: f32) -> f32 { return divide(sum, f32(down_kernel) * f32(across_kernel)); }

#kernel pool 256
#takes image: words, to: words
#use pooling
fn value_at(i: u32) -> f32 {
  let plane = i / window_count();
  let found = pooled(plane, i % window_count() / across_places, i % across_places);
  if takes_greatest == 0u { return averaged(found.sum); }
  if found.best == area() { return minus_infinity(); }
  return image_float(plane * area() + found.best);
}

#kernel pool_backward 256
#takes image: words, gradient: words, to: words
#use pooling
fn value_at(i: u32) -> f32 {
  let plane = i / area();
  let rows = down_over(i % area() / across_image);
  let columns = across_over(i % across_image);
  var sum = 0.0;
  for (var y = rows.x; y < rows.y; y++) {
    for (var x = columns.x; x < columns.y; x++) {
      let grad = gradient_float(plane * window_count() + y * across_places + x);
      if takes_greatest == 0u { sum += averaged(grad); }
      else if pooled(plane, y, x).best == i % area() { sum += grad; }
    }
  }
  return sum;
}
