//! Sorting 64-bit keys, which argsort and long lists of indices need.

use crate::backend::gpu::script::{Grid, Module, Script};
use crate::backend::gpu::tensor::Pointer;
use crate::error::Result;
use crate::tensor::DType;

const SORT: Module = Module::named("sort");

/// As in the kernels.
const TILE: usize = 2048;

/// `rows` rows of `n` keys, which `fill` writes, each in ascending order for the rest of the step.
pub fn sorted(
    s: &mut Script,
    [rows, n]: [usize; 2],
    fill: impl FnOnce(&mut Script, Pointer) -> Result<()>,
) -> Result<Pointer> {
    let keys = s.temporary(DType::I32, &[rows, n, 2])?.at;
    fill(s, keys)?;
    let (pairs, last) = (n.next_power_of_two() / 2, n.next_power_of_two().ilog2());
    let tiles = Grid::rows(rows * n.div_ceil(TILE), n);
    s.launch((SORT, c"sort_tiles"), tiles, &[&keys, &rows, &n, &1u32, &last.min(TILE.ilog2())])?;
    for power in TILE.ilog2() + 1..=last {
        for apart in (TILE.ilog2()..power).rev().map(|power| 1u32 << power) {
            let (kernel, grid) = ((SORT, c"sort_across"), Grid::threads(rows * pairs));
            s.launch(kernel, grid, &[&keys, &rows, &n, &pairs, &power, &apart])?;
        }
        s.launch((SORT, c"sort_tiles"), tiles, &[&keys, &rows, &n, &power, &power])?;
    }
    Ok(keys)
}
