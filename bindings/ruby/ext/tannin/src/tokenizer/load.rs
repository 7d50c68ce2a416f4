//! Reading a tokenizer.json.

use tannin::Reservation;
use tokenizers::models::bpe::BPE;
use tokenizers::{
    DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, Result,
    Tokenizer, TokenizerImpl,
};

use super::normalize::Prefixes;
use super::{Pipeline, reserve};

pub const LOADING: &str = "to load the tokenizer";
/// The memory to compile the regexes of a tokenizer.
pub const BYTES_FOR_REGEXES: usize = 8 << 20;
/// The memory for each byte and for each value of the JSON, in all the crate's copies of it.
const BYTES_PER_BYTE: usize = 8;
const BYTES_PER_VALUE: usize = 320;
/// The memory for a node of a trie, which has a hash table of its own.
const BYTES_PER_NODE: usize = 384;
/// The crate drops a Unigram model's trie by recursion, a frame for each byte of a token.
const MAX_UNIGRAM_TOKEN: usize = 1024;

pub fn load(json: &[u8]) -> Result<Pipeline> {
    let _memory = Reservation::new(bytes_to_parse(json)?, LOADING)?;
    let mut tokenizer = parse(json)?;
    tokenizer.with_padding(None).with_truncation(None)?;

    let added = tokenizer.get_added_vocabulary();
    let spellings = added.get_vocab().values().filter_map(|&id| added.simple_id_to_token(id));
    let prefixes = Prefixes::new(spellings);
    let pre_tokenizers = tokenizer.get_pre_tokenizer().map_or_else(Vec::new, flatten);
    Ok(Pipeline { tokenizer, pre_tokenizers, prefixes })
}

/// To tell what kind of model a file has, the crate copies its vocabulary three times over. The
/// large ones are byte-pair models, so that kind is tried first.
fn parse(json: &[u8]) -> Result<Tokenizer> {
    type Pairs = TokenizerImpl<
        BPE,
        NormalizerWrapper,
        PreTokenizerWrapper,
        PostProcessorWrapper,
        DecoderWrapper,
    >;
    Pairs::from_bytes(json).map(Into::into).or_else(|_| Tokenizer::from_bytes(json))
}

fn flatten(stage: &PreTokenizerWrapper) -> Vec<PreTokenizerWrapper> {
    match stage {
        PreTokenizerWrapper::Sequence(all) => all.as_ref().iter().flat_map(flatten).collect(),
        one => vec![one.clone()],
    }
}

/// A bound on what [`parse`] takes. It scans the JSON itself, since a parser would allocate.
fn bytes_to_parse(json: &[u8]) -> Result<usize> {
    // Added tokens go into a trie, and so do those of a Unigram model, whose vocabulary is a list.
    let (mut in_tries, mut unigram_depth) = (Vec::new(), None);
    let (mut values, mut depth, mut previous, mut rest) = (0, 0usize, &b""[..], json);
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'[' | b'{' => {
                if byte == b'[' && previous == b"vocab" && unigram_depth.is_none() {
                    unigram_depth = Some(depth);
                }
                (values, depth, previous) = (values + 2, depth + 1, b"");
            }
            b']' | b'}' => {
                depth = depth.saturating_sub(1);
                unigram_depth = unigram_depth.filter(|&start| start < depth);
            }
            b',' => (values, previous) = (values + 1, b""),
            b'"' => {
                let string;
                (string, rest) = split_string(rest);
                if unigram_depth.is_some() && string.len() > MAX_UNIGRAM_TOKEN {
                    return Err(format!("a token has over {MAX_UNIGRAM_TOKEN} bytes").into());
                } else if unigram_depth.is_some() || previous == b"content" {
                    reserve(&mut in_tries, 1)?;
                    in_tries.push(string);
                }
                previous = string;
            }
            _ => {}
        }
    }
    let tries = distinct_prefixes(in_tries) * BYTES_PER_NODE;
    Ok(BYTES_FOR_REGEXES + json.len() * BYTES_PER_BYTE + values * BYTES_PER_VALUE + tries)
}

/// The bytes before and after the quote that closes a string.
fn split_string(json: &[u8]) -> (&[u8], &[u8]) {
    let mut end = 0;
    while json.get(end).is_some_and(|&byte| byte != b'"') {
        end += 1 + usize::from(json[end] == b'\\');
    }
    (&json[..end.min(json.len())], json.get(end + 1..).unwrap_or_default())
}

fn distinct_prefixes(mut strings: Vec<&[u8]>) -> usize {
    strings.sort_unstable();
    let shared = |pair: &[&[u8]]| pair[0].iter().zip(pair[1]).take_while(|(a, b)| a == b).count();
    let all: usize = strings.iter().map(|string| string.len()).sum();
    all - strings.windows(2).map(shared).sum::<usize>()
}
