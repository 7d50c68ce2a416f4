//! Reads a GGUF header. Every count is checked against the rest of the file before it is believed.

use std::sync::Arc;

use bytemuck::Pod;

use super::{ALIGNMENT, MAGIC, alignment, stored};
use crate::error::{Result, ensure};
use crate::fallible;
use crate::formats::contents::{self, Contents};
use crate::formats::info::Order;
use crate::formats::metadata::tag;
use crate::formats::{
    Header, Metadata, TensorInfo, check_header_len, check_tensor_count, damaged, exhausted,
    truncated,
};
use crate::process::interrupt;

/// How much of the header is read at a time.
const BUFFER: usize = 64 << 10;

const TENSORS: (&str, usize) = ("tensors", 24);

pub fn read(file: contents::Reader, contents: &Arc<Contents>) -> Result<Header> {
    let (at, items_left) = (MAGIC.len(), Metadata::MAX_ITEMS);
    let mut reader = Reader { file, at, buffer: Vec::new(), buffered_from: at, items_left };
    check_version(reader.number()?)?;
    let (tensor_count, key_count) = (reader.number()?, reader.number()?);
    reader.check_fits(tensor_count, TENSORS).and_then(|()| check_tensor_count(tensor_count))?;
    let metadata = reader.list(key_count, ("keys", 13), Reader::entry)?;
    let mut tensors = reader.list(tensor_count, TENSORS, |own| own.tensor(contents))?;

    let alignment = alignment(&metadata)
        .ok_or_else(|| damaged(format_args!("its {ALIGNMENT} is not a uint32 above zero")))?;
    place(&mut tensors, reader.at.next_multiple_of(alignment), alignment, file.size())?;
    Ok(Header { tensors, metadata })
}

fn check_version(version: u32) -> Result<()> {
    ensure!(
        !matches!(version.swap_bytes(), 1..=3),
        Format,
        "the file is big-endian GGUF; convert it with gguf-convert-endian"
    );
    ensure!(
        matches!(version, 2 | 3),
        Format,
        "GGUF version {version} is not supported; use a file of version 2 or 3"
    );
    Ok(())
}

/// Counts the tensors' ranges from `data`, and checks that they lie apart in a file of `size`.
fn place(tensors: &mut [TensorInfo], data: usize, alignment: usize, size: usize) -> Result<()> {
    let mut in_order = fallible::collect(tensors.iter_mut()).map_err(exhausted)?;
    in_order.sort_unstable_by_key(|tensor| (tensor.range.start, tensor.range.end));
    let mut end = 0;
    for TensorInfo { name, range, .. } in in_order {
        if !range.start.is_multiple_of(alignment) {
            return Err(damaged(format_args!("tensor {name:?} is not aligned to {alignment}")));
        }
        *range = range.start.saturating_add(data)..range.end.saturating_add(data);
        if range.start < end {
            return Err(damaged(format_args!("tensor {name:?} overlaps another")));
        }
        end = range.end;
    }
    if end > size { Err(truncated(end, size)) } else { Ok(()) }
}

struct Reader<'a> {
    file: contents::Reader<'a>,
    at: usize,
    buffer: Vec<u8>,
    buffered_from: usize,
    items_left: usize,
}

impl Reader<'_> {
    /// Passes the next `len` bytes, and gives their offset.
    fn advance(&mut self, len: usize) -> Result<usize> {
        let range = self.file.header_range(self.at, len)?;
        self.at = range.end;
        check_header_len(range.end, Metadata::MAX_BYTES).map(|()| range.start)
    }

    /// The next `len` bytes, which fit the buffer.
    fn take(&mut self, len: usize) -> Result<&[u8]> {
        let start = self.advance(len)?;
        if self.at > self.buffered_from + self.buffer.len() {
            self.buffer = self.file.header_bytes(start, BUFFER.min(self.file.size() - start))?;
            self.buffered_from = start;
        }
        Ok(&self.buffer[start - self.buffered_from..][..len])
    }

    fn number<T: Pod>(&mut self) -> Result<T> {
        self.take(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let len = self.number()?;
        if len > BUFFER {
            return self.advance(len).and_then(|start| self.file.header_bytes(start, len));
        }
        let own = self.take(len)?;
        let mut copy = fallible::with_capacity(len).map_err(exhausted)?;
        copy.extend_from_slice(own);
        Ok(copy)
    }

    fn name(&mut self) -> Result<String> {
        let at = self.at;
        String::from_utf8(self.bytes()?)
            .map_err(|_| damaged(format_args!("the name at byte {at} is not UTF-8")))
    }

    /// Checks that the rest of the file could hold `count` of `what`, of at least `least` bytes each.
    fn check_fits(&self, count: usize, (what, least): (&str, usize)) -> Result<()> {
        let size = self.file.size();
        ensure!(
            count <= (size - self.at) / least,
            Format,
            "the file is truncated or damaged: it claims {count} {what}, but has only {size} \
             bytes; download it or save it again"
        );
        Ok(())
    }

    fn list<T>(
        &mut self,
        count: usize,
        what: (&str, usize),
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.check_fits(count, what)?;
        self.items_left = self.items_left.checked_sub(count).ok_or_else(|| {
            damaged(format_args!("its header claims over {} items", Metadata::MAX_ITEMS))
        })?;
        let mut list = fallible::with_capacity(count).map_err(exhausted)?;
        for _ in 0..count {
            interrupt::check()?;
            list.push(item(self)?);
        }
        Ok(list)
    }

    fn entry(&mut self) -> Result<(String, Metadata)> {
        let (key, tag) = (self.name()?, self.number()?);
        Ok((key, self.value(tag, 0)?))
    }

    fn value(&mut self, tag: u32, depth: usize) -> Result<Metadata> {
        Ok(match tag {
            tag::U8 => Metadata::U8(self.number()?),
            tag::I8 => Metadata::I8(self.number()?),
            tag::U16 => Metadata::U16(self.number()?),
            tag::I16 => Metadata::I16(self.number()?),
            tag::U32 => Metadata::U32(self.number()?),
            tag::I32 => Metadata::I32(self.number()?),
            tag::U64 => Metadata::U64(self.number()?),
            tag::I64 => Metadata::I64(self.number()?),
            tag::F32 => Metadata::F32(self.number()?),
            tag::F64 => Metadata::F64(self.number()?),
            tag::BOOL => Metadata::Bool(self.number::<u8>()? != 0),
            tag::STRING => self.bytes()?.into(),
            tag::ARRAY if depth < Metadata::MAX_DEPTH => {
                let (tag, count) = (self.number()?, self.number()?);
                let items = self.list(count, ("values", 1), |own| own.value(tag, depth + 1))?;
                Metadata::array(tag, items)
            }
            tag::ARRAY => {
                let most = Metadata::MAX_DEPTH;
                return Err(damaged(format_args!("its metadata is nested over {most} deep")));
            }
            _ => return Err(damaged(format_args!("its metadata has the unknown type {tag}"))),
        })
    }

    /// The range counts from the start of the data. It is empty if the type's size is unknown.
    fn tensor(&mut self, contents: &Arc<Contents>) -> Result<TensorInfo> {
        let (name, rank) = (self.name()?, self.number::<u32>()?);
        let mut shape = self.list(rank as usize, ("axes", 8), Self::number)?;
        shape.reverse();
        let (stored, start) = (stored(self.number()?), self.number::<usize>()?);
        let range = start..start.saturating_add(stored.bytes(&name, &shape)?.unwrap_or(0));
        let (order, contents) = (Order::default(), contents.clone());
        Ok(TensorInfo { name, shape, stored, order, contents, range })
    }
}
