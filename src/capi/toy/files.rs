//! Corpus files and folders, which toy's compiled Ruby cannot reach by itself.

use std::ffi::{c_char, c_int, c_long};
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use super::values;
use crate::capi::errors::{or_code, or_zero};
use crate::capi::{number, pointer};
use crate::error::{Error, Result, error};
use crate::fallible;

/// An error that says what could not be done, and to what.
pub fn failed(action: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |reason| error!(Io, "cannot {action} {}: {reason}", path.display())
}

/// # Safety
/// `path` must be a C string, and `values` have room for `count`.
unsafe fn read_words<T>(
    path: *const c_char,
    [offset, count]: [c_int; 2],
    values: *mut T,
    convert: fn([u8; 4]) -> T,
) -> c_int {
    or_code(|| {
        let (offset, count) = (number::count("the offset", offset)?, number::count("n", count)?);
        // SAFETY: the caller's promise.
        let (path, values) =
            unsafe { (pointer::path(path)?, pointer::slice_mut("values", values, count)?) };
        let mut file = BufReader::new(File::open(path).map_err(failed("open", path))?);
        file.seek(SeekFrom::Start(offset as u64)).map_err(failed("read", path))?;
        let mut word = [0; 4];
        for (done, value) in values.iter_mut().enumerate() {
            match file.read_exact(&mut word) {
                Err(reason) if reason.kind() == ErrorKind::UnexpectedEof => {
                    return Ok(done as c_int);
                }
                read => *value = read.map(|()| convert(word)).map_err(failed("read", path))?,
            }
        }
        Ok(count as c_int)
    })
}

/// Reads up to `n` int32 from byte `offset` of a file. Returns how many there were, or a negative
/// error code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_read_i32_file(
    path: *const c_char,
    offset: c_int,
    n: c_int,
    values: *mut c_long,
) -> c_int {
    // SAFETY: the caller passes a C string, and has room for `n` values.
    unsafe { read_words(path, [offset, n], values, |word| i32::from_ne_bytes(word).into()) }
}

/// The same for float32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_read_f32_file(
    path: *const c_char,
    offset: c_int,
    n: c_int,
    values: *mut f64,
) -> c_int {
    // SAFETY: the caller passes a C string, and has room for `n` values.
    unsafe { read_words(path, [offset, n], values, |word| f32::from_ne_bytes(word).into()) }
}

/// The bytes of a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_file_size(path: *const c_char) -> usize {
    or_zero(|| {
        // SAFETY: the caller passes a C string.
        let path = unsafe { pointer::path(path) }?;
        Ok(fs::metadata(path).map_err(failed("find", path))?.len() as usize)
    })
}

/// The absolute paths of the GGUF files under `root`, sorted, each on a line. Links to folders are
/// not followed, and what cannot be read is passed over. It lasts until this thread's next such call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_list_ggufs(root: *const c_char) -> *const c_char {
    values::lend("list_ggufs", || {
        // SAFETY: the caller passes a C string.
        let root = unsafe { pointer::path(root) }?;
        let (mut folders, mut found) =
            (Vec::from_iter(path::absolute(root)), Vec::<PathBuf>::new());
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    fallible::push(&mut folders, path)?;
                } else if path.extension().is_some_and(|end| end == "gguf") && path.is_file() {
                    fallible::push(&mut found, path)?;
                }
            }
        }
        found.sort();
        Ok(found.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\n"].concat()).collect())
    })
}

/// toy expects -1, whatever the reason.
fn zero_or_minus_one(call: impl FnOnce() -> Result<()>) -> c_int {
    or_zero(|| call().map(|()| 1)) - 1
}

/// Makes one folder, unless it is there. Returns 0, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_filesystem_mkdir(path: *const c_char) -> c_int {
    zero_or_minus_one(|| {
        // SAFETY: the caller passes a C string.
        let path = unsafe { pointer::path(path) }?;
        match fs::create_dir(path) {
            Err(_) if path.is_dir() => Ok(()),
            made => made.map_err(failed("make", path)),
        }
    })
}

/// Makes a symbolic link to `target`. It replaces another link, but no file. Returns 0, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_filesystem_symlink(
    target: *const c_char,
    link: *const c_char,
) -> c_int {
    zero_or_minus_one(|| {
        // SAFETY: the caller passes two C strings.
        let (target, link) = unsafe { (pointer::path(target)?, pointer::path(link)?) };
        if link.is_symlink() {
            fs::remove_file(link).map_err(failed("replace", link))?;
        }
        std::os::unix::fs::symlink(target, link).map_err(failed("make", link))
    })
}
