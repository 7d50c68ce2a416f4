//! ggml's rule for rows, in which a table's axes before its last two are batches.

use super::axes::{copied, stripped, with_rank};
use crate::error::{Result, ensure};
use crate::session::{Session, Tensor};
use crate::tensor::Shape;

pub fn get_rows(s: &mut Session, table: Tensor, indices: Tensor) -> Result<Tensor> {
    let shape = s.shape(table)?;
    let [batch @ .., _, width] = &*shape else { return s.get_rows(table, indices) };
    if batch.is_empty() {
        return s.get_rows(table, indices);
    }
    let given = s.shape(indices)?;
    let (&count, own_batch) = given.split_last().unwrap_or((&1, &[]));
    ensure!(
        stripped(own_batch, 0) == stripped(batch, 0),
        Shape,
        "get_rows: the table {shape} is a batch of matrices, and the indices {given} are not a list \
         for each; for places along its first axis, use tnn_get_rows_nd"
    );
    let picked = s.atomically(|s| {
        if stripped(batch, 0).is_empty() {
            let (table, indices) = (with_rank(s, table, 2)?, with_rank(s, indices, 1)?);
            return s.get_rows(table, indices).and_then(|rows| with_rank(s, rows, shape.len()));
        }
        // Not offsets into one long table, where a stray index would land in the next batch.
        let columns = s.transpose(table, -1, -2)?;
        let indices = with_rank(s, indices, batch.len() + 1)?;
        let indices = s.unflatten(indices, -1, &[1, count as isize])?;
        let indices = s.broadcast_to(indices, &Shape::from_parts(&[batch, &[*width, count]])?)?;
        let picked = s.take_along(columns, indices)?;
        s.transpose(picked, -1, -2).and_then(|rows| copied(s, rows))
    });
    picked.map_err(|error| error.within("get_rows of a batch of tables"))
}
