//! The core's tokenizer, behind `Tannin::Tokenizer`.

use std::cell::RefCell;
use std::ops::Range;

use magnus::prelude::*;
use magnus::{DataTypeFunctions, IntoValue, RArray, RModule, RString, Ruby, TypedData, Value};
use tannin::text::{self, CharIndex, EncodeOptions, Encoding};
use tannin::{Error, ErrorKind, Reservation, has_room_for};

use crate::argument::Argument;
use crate::entry::{define_class, function, method};
use crate::error::{Result, refuse};
use crate::{convert, file, vm};

/// The work of one byte of text, of one id, and of one byte of JSON, for [`vm::run`].
const WORK_TO_ENCODE: u64 = 1 << 15;
const WORK_TO_DECODE: u64 = 1 << 13;
const WORK_TO_LOAD: u64 = 1 << 9;
/// How many items are converted between two looks at Ruby's interrupts.
const BATCH: usize = 1 << 16;
/// The memory for a small Array in Ruby.
const BYTES_PER_ARRAY: usize = 80;

#[derive(TypedData)]
#[magnus(class = "Tannin::Native::Tokenizer", free_immediately, size, wb_protected)]
pub struct Tokenizer {
    pub core: text::Tokenizer,
    footprint: vm::Footprint,
}

impl DataTypeFunctions for Tokenizer {
    fn size(&self) -> usize {
        self.footprint.bytes()
    }
}

/// One step of the core's can take seconds, so an interrupt leaves a long call to stop by itself.
pub fn run<T: Send + 'static>(
    ruby: &Ruby,
    work: u64,
    call: impl Fn() -> tannin::Result<T> + Send + 'static,
) -> Result<T> {
    if work < vm::BRIEF { vm::run(ruby, work, call) } else { vm::detachably(ruby, call) }
}

/// A text, or a pair. A String's offsets count characters, or bytes if Ruby indexes it by those.
struct Input {
    texts: [Option<String>; 2],
    in_bytes: [bool; 2],
}

impl Input {
    /// From Ruby's list of each text and whether its offsets count bytes.
    fn read(value: Value) -> Result<Self> {
        let (first, first_in_bytes, second, second_in_bytes) =
            <(Value, bool, Option<Value>, bool)>::try_convert(value)?;
        let texts = [Some(read_text(first)?), second.map(read_text).transpose()?];
        Ok(Self { texts, in_bytes: [first_in_bytes, second_in_bytes] })
    }

    fn first(&self) -> &str {
        self.texts[0].as_deref().unwrap_or_default()
    }

    fn second(&self) -> Option<&str> {
        self.texts[1].as_deref()
    }

    fn work(&self) -> u64 {
        self.texts.iter().flatten().map(|text| text.len() as u64 * WORK_TO_ENCODE).sum()
    }

    /// Makes the offsets of `encodings` those by which Ruby indexes the texts.
    fn locate(&self, encodings: &mut [Encoding]) -> tannin::Result<()> {
        for (sequence, (text, in_bytes)) in (0..).zip(self.texts.iter().zip(self.in_bytes)) {
            let Some(text) = text.as_ref().filter(|_| !in_bytes) else { continue };
            let index = CharIndex::new(text)?;
            for Encoding { offsets, sequences, .. } in &mut *encodings {
                let own =
                    offsets.iter_mut().zip(sequences).filter(|token| *token.1 == Some(sequence));
                own.for_each(|(offsets, _)| *offsets = index.range(offsets.clone()));
            }
        }
        Ok(())
    }
}

impl Tokenizer {
    pub fn new(ruby: &Ruby, core: text::Tokenizer) -> Self {
        let footprint = vm::Footprint::default();
        footprint.set(ruby, core.footprint());
        Self { core, footprint }
    }

    fn from_json(ruby: &Ruby, json: Value) -> Result<Self> {
        let json = convert::copied_bytes(json)?;
        let work = (json.len() as u64 * WORK_TO_LOAD).max(vm::MIDDLING);
        Ok(Self::new(ruby, run(ruby, work, move || text::Tokenizer::from_json(&json))?))
    }

    fn from_file(ruby: &Ruby, path: Value) -> Result<Self> {
        let path = file::path(path)?;
        Ok(Self::new(ruby, vm::detachably(ruby, || text::Tokenizer::from_file(path))?))
    }

    fn from_pretrained(ruby: &Ruby, path: Value) -> Result<Self> {
        let path = file::path(path)?;
        Ok(Self::new(ruby, vm::detachably(ruby, || text::Tokenizer::from_pretrained(path))?))
    }

    fn save_pretrained(ruby: &Ruby, this: &Self, folder: Value) -> Result<()> {
        let (core, folder) = (&this.core, file::path(folder)?);
        vm::interruptibly(ruby, || core.save_pretrained(folder))
    }

    fn encode(
        ruby: &Ruby,
        this: &Self,
        input: Value,
        special: Value,
        most: Value,
    ) -> Result<RArray> {
        let (core, options, input) =
            (this.core.clone(), options(special, most)?, Input::read(input)?);
        let ids = run(ruby, input.work(), move || match (input.second(), options.max_length) {
            (None, None) => core.encode(input.first(), options.add_special_tokens),
            (pair, _) => Ok(core.tokenize(input.first(), pair, &options)?.ids),
        })?;
        array(ruby, ids.into_iter(), 0)
    }

    /// A row for each input. `padding` is the least length of them all, or nil for no padding.
    fn tokenize(
        ruby: &Ruby,
        this: &Self,
        inputs: RArray,
        special: Value,
        most: Value,
        padding: Value,
    ) -> Result<RArray> {
        let (core, options) = (this.core.clone(), options(special, most)?);
        let padding = Option::<usize>::read("padding", padding)?;
        let inputs = read_each(ruby, inputs, Input::read)?;
        let padded = inputs.len().saturating_mul(padding.unwrap_or(0)) as u64;
        let work =
            inputs.iter().map(Input::work).fold(padded.saturating_mul(64), u64::saturating_add);
        let rows = run(ruby, work, move || {
            let mut encodings = Vec::new();
            for input in &inputs {
                let mut encoding = [core.tokenize(input.first(), input.second(), &options)?];
                input.locate(&mut encoding)?;
                encoding.into_iter().try_for_each(|encoding| push(&mut encodings, encoding))?;
            }
            pad(&core, encodings, padding)
        })?;
        rows_to_ruby(ruby, rows)
    }

    fn windows(
        ruby: &Ruby,
        this: &Self,
        input: Value,
        most: Value,
        stride: Value,
        padding: Value,
    ) -> Result<RArray> {
        let (core, input) = (this.core.clone(), Input::read(input)?);
        let (most, stride) = (usize::read("max_length", most)?, usize::read("stride", stride)?);
        let padding = Option::<usize>::read("padding", padding)?;
        let rows = run(ruby, input.work().max(vm::MIDDLING), move || {
            let mut windows = match input.second() {
                Some(text) => core.windows(Some(input.first()), text, most, stride)?,
                None => core.windows(None, input.first(), most, stride)?,
            };
            input.locate(&mut windows)?;
            pad(&core, windows, padding)
        })?;
        rows_to_ruby(ruby, rows)
    }

    fn decode(ruby: &Ruby, this: &Self, ids: Value, skip: Value) -> Result<RString> {
        let skip = bool::read("skip_special_tokens", skip)?;
        let (core, ids) = (this.core.clone(), read_ids(ruby, ids)?);
        let work = ids.len() as u64 * WORK_TO_DECODE;
        utf8(ruby, &run(ruby, work, move || core.decode(&ids, skip))?)
    }

    fn decode_stream(ruby: &Ruby, this: &Self, skip: Value, after: Value) -> Result<DecodeStream> {
        let stream = this.core.decode_stream(bool::read("skip_special_tokens", skip)?);
        Ok(DecodeStream(stream.after(&read_ids(ruby, after)?)?.into()))
    }

    fn token_to_id(&self, token: Value) -> Result<Option<u32>> {
        Ok(self.core.token_to_id(&read_text(token)?))
    }

    fn id_to_token(ruby: &Ruby, this: &Self, id: Value) -> Result<Option<RString>> {
        let token = usize::read("id", id)?.try_into().ok().and_then(|id| this.core.id_to_token(id));
        token.map(|token| utf8(ruby, &token)).transpose()
    }

    fn vocab_size(&self) -> usize {
        self.core.vocab_size()
    }

    fn max_length(&self) -> Option<usize> {
        self.core.max_length()
    }

    fn pad_id(&self) -> Option<u32> {
        self.core.pad_id()
    }

    fn uses_type_ids(&self) -> bool {
        self.core.uses_type_ids()
    }
}

/// It belongs to one call of `decode_stream`, and so to one thread.
#[magnus::wrap(class = "Tannin::Native::DecodeStream", free_immediately, wb_protected)]
struct DecodeStream(RefCell<text::DecodeStream>);

impl DecodeStream {
    fn push(ruby: &Ruby, this: &Self, id: Value) -> Result<RString> {
        let id = read_id("each item of ids", id)?;
        let is_whole = this.0.borrow_mut().hold(id)?;
        if is_whole { Self::flush(ruby, this) } else { utf8(ruby, "") }
    }

    fn flush(ruby: &Ruby, this: &Self) -> Result<RString> {
        let stream = &mut *this.0.borrow_mut();
        utf8(ruby, &vm::run(ruby, stream.held() as u64 * WORK_TO_DECODE, || stream.flush())?)
    }
}

fn options(special: Value, most: Value) -> Result<EncodeOptions> {
    let add_special_tokens = bool::read("add_special_tokens", special)?;
    Ok(EncodeOptions { add_special_tokens, max_length: Argument::read("max_length", most)? })
}

/// An encoding, and which of its tokens are not padding.
type Row = (Encoding, Range<usize>);

fn pad(
    core: &text::Tokenizer,
    encodings: Vec<Encoding>,
    least: Option<usize>,
) -> tannin::Result<Vec<Row>> {
    let length =
        least.map(|least| encodings.iter().map(|row| row.ids.len()).fold(least, usize::max));
    let mut rows = Vec::new();
    for mut row in encodings {
        let real = length.map_or(Ok(0..row.ids.len()), |length| core.pad(&mut row, length))?;
        push(&mut rows, (row, real))?;
    }
    Ok(rows)
}

/// The fields of `Tannin::Tokenizer::Encoding`, each with an Array for each row.
fn rows_to_ruby(ruby: &Ruby, rows: Vec<Row>) -> Result<RArray> {
    let fields = [(); 6].map(|()| ruby.ary_new());
    let all = ruby.ary_from_iter(fields);
    for (row, real) in rows {
        let mask = (0..row.ids.len()).map(|index| u8::from(real.contains(&index)));
        let offsets = row.offsets.into_iter().map(|offsets| (offsets.start, offsets.end));
        fields[0].push(array(ruby, row.ids.into_iter(), 0)?)?;
        fields[1].push(array(ruby, row.type_ids.into_iter(), 0)?)?;
        fields[2].push(array(ruby, mask, 0)?)?;
        fields[3].push(array(ruby, offsets, BYTES_PER_ARRAY)?)?;
        fields[4].push(array(ruby, row.words.into_iter(), 0)?)?;
        fields[5].push(array(ruby, row.sequences.into_iter(), 0)?)?;
        ruby.thread_check_ints()?;
    }
    Ok(all)
}

/// An Array of `items`, each of which takes `bytes` in Ruby beside its place in it.
pub fn array(
    ruby: &Ruby,
    items: impl ExactSizeIterator<Item: IntoValue>,
    bytes: usize,
) -> Result<RArray> {
    // Ruby's own want of memory would jump over Rust's frames.
    if !has_room_for(items.len() * (size_of::<Value>() + bytes)) {
        return Err(exhausted(items.len()).into());
    }
    let array = ruby.ary_new_capa(items.len());
    for (count, item) in (1usize..).zip(items) {
        array.push(item)?;
        if count.is_multiple_of(BATCH) {
            ruby.thread_check_ints()?;
        }
    }
    Ok(array)
}

pub fn utf8(ruby: &Ruby, text: &str) -> Result<RString> {
    let string = convert::string(ruby, text.as_bytes())?;
    string.enc_associate(ruby.utf8_encindex())?;
    Ok(string)
}

/// A copy of a String that `Tannin::Utf8` has passed, for use without the GVL.
pub fn read_text(value: Value) -> Result<String> {
    let _memory = convert::with_bytes(value, |bytes| {
        text::Tokenizer::check_length(bytes.len(), "bytes")?;
        Reservation::new(bytes.len(), "to copy the text")
    })?;
    String::from_utf8(convert::copied_bytes(value)?)
        .or_else(|error| refuse(ErrorKind::Argument, format!("the text is not UTF-8: {error}")))
}

fn check_ids(count: Value) -> Result<()> {
    Ok(text::Tokenizer::check_length(usize::read("count", count)?, "ids")?)
}

fn read_id(name: &str, value: Value) -> Result<u32> {
    let id = usize::read(name, value)?;
    let message = || format!("no token has the id {id}, which does not fit 32 bits");
    id.try_into().or_else(|_| refuse(ErrorKind::Argument, message()))
}

/// An Array of ids, or one alone.
pub fn read_ids(ruby: &Ruby, value: Value) -> Result<Vec<u32>> {
    let Some(items) = RArray::from_value(value) else { return Ok(vec![read_id("ids", value)?]) };
    text::Tokenizer::check_length(items.len(), "ids")?;
    read_each(ruby, items, |item| read_id("each item of ids", item))
}

pub fn read_each<T>(
    ruby: &Ruby,
    items: RArray,
    read: impl Fn(Value) -> Result<T>,
) -> Result<Vec<T>> {
    let mut list = Vec::new();
    for item in items {
        push(&mut list, read(item)?)?;
        if list.len().is_multiple_of(BATCH) {
            ruby.thread_check_ints()?;
        }
    }
    Ok(list)
}

fn push<T>(list: &mut Vec<T>, item: T) -> tannin::Result<()> {
    let len = list.len() + 1;
    // A full list doubles.
    if len > list.capacity()
        && !(has_room_for(2 * len * size_of::<T>()) && list.try_reserve(1).is_ok())
    {
        return Err(exhausted(len));
    }
    list.push(item);
    Ok(())
}

fn exhausted(items: usize) -> Error {
    Error::new(ErrorKind::Memory, format!("out of memory for {items} items; do less at a time"))
}

pub fn define(ruby: &Ruby, native: RModule) -> std::result::Result<(), magnus::Error> {
    let stream = define_class::<DecodeStream>(ruby, native, "DecodeStream")?;
    stream.define_method("push", method!(DecodeStream::push, 1))?;
    stream.define_method("flush", method!(DecodeStream::flush, 0))?;

    let class = define_class::<Tokenizer>(ruby, native, "Tokenizer")?;
    class.define_singleton_method("from_json", function!(Tokenizer::from_json, 1))?;
    class.define_singleton_method("from_file", function!(Tokenizer::from_file, 1))?;
    class.define_singleton_method("from_pretrained", function!(Tokenizer::from_pretrained, 1))?;
    class.define_singleton_method("check_ids", function!(check_ids, 1))?;
    class.define_method("save_pretrained", method!(Tokenizer::save_pretrained, 1))?;
    class.define_method("encode", method!(Tokenizer::encode, 3))?;
    class.define_method("tokenize", method!(Tokenizer::tokenize, 4))?;
    class.define_method("windows", method!(Tokenizer::windows, 4))?;
    class.define_method("decode", method!(Tokenizer::decode, 2))?;
    class.define_method("decode_stream", method!(Tokenizer::decode_stream, 2))?;
    class.define_method("token_to_id", method!(Tokenizer::token_to_id, 1))?;
    class.define_method("id_to_token", method!(Tokenizer::id_to_token, 1))?;
    class.define_method("vocab_size", method!(Tokenizer::vocab_size, 0))?;
    class.define_method("max_length", method!(Tokenizer::max_length, 0))?;
    class.define_method("pad_id", method!(Tokenizer::pad_id, 0))?;
    class.define_method("uses_type_ids", method!(Tokenizer::uses_type_ids, 0))
}
