//! The process's one file of events, which has a line of JSON for each, and what they say of the host.

use std::ffi::{CStr, c_char, c_int};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::time::Instant;

use once_cell::race::OnceBox;

use super::files::failed;
use super::values;
use crate::capi::errors::{or_zero, status};
use crate::capi::pointer;
use crate::error::{Result, ensure};
use crate::process::{Shared, SharedGuard};

struct Events {
    file: File,
    path: PathBuf,
    opened: Instant,
}

fn current() -> Result<SharedGuard<'static, Option<Events>>> {
    static EVENTS: OnceBox<Shared<Option<Events>>> = OnceBox::new();
    EVENTS.get_or_init(|| Box::new(Shared::new(None))).lock_briefly()
}

/// # Safety
/// `path` must be a C string, or NULL.
unsafe fn open(path: *const c_char, options: &mut OpenOptions) -> c_int {
    status(|| {
        let mut current = current()?;
        ensure!(current.is_none(), Handle, "a file of events is open already; close it first");
        // SAFETY: the caller's promise.
        let path = unsafe { pointer::path(path) }?;
        let file = options.create(true).open(path).map_err(failed("open", path))?;
        *current = Some(Events { file, path: path.into(), opened: Instant::now() });
        Ok(())
    })
}

/// Opens the process's file of events, to add to its end. It is -1 if one is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_events_open(path: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    unsafe { open(path, File::options().append(true)) }
}

/// The same, but it empties the file first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_events_open_trunc(path: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    unsafe { open(path, File::options().write(true).truncate(true)) }
}

/// Writes `json`, unchecked, as a line, at once. It does nothing unless a file is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tnn_events_emit(json: *const c_char) {
    status(|| {
        let mut current = current()?;
        let Some(Events { file, path, .. }) = &mut *current else { return Ok(()) };
        // SAFETY: the caller passes a C string.
        let line = [unsafe { pointer::bytes("json", json) }?, b"\n"].concat();
        file.write_all(&line).map_err(failed("write", path))
    });
}

/// Closes the file of events, if one is open.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_events_close() {
    status(|| current().map(|mut current| *current = None));
}

/// 1 while it is open, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_events_active() -> c_int {
    or_zero(|| Ok(current()?.is_some().into()))
}

/// The seconds since it was opened, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_events_now_seconds() -> f64 {
    or_zero(|| Ok(current()?.as_ref().map_or(0.0, |own| own.opened.elapsed().as_secs_f64())))
}

/// The time in UTC, such as "2026-01-31T23:59:59Z". This string and the next three last until the
/// thread's next such call.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_events_iso8601_now() -> *const c_char {
    values::lend("iso8601_now", || {
        let mut text = vec![0; 32];
        // SAFETY: zeros are a `tm`, and `strftime` writes at most the length that it is given.
        let length = unsafe {
            let mut parts = std::mem::zeroed();
            libc::gmtime_r(&libc::time(null_mut()), &mut parts);
            libc::strftime(text.as_mut_ptr().cast(), text.len(), c"%FT%TZ".as_ptr(), &parts)
        };
        text.truncate(length);
        Ok(text)
    })
}

fn of_host(field: fn(&libc::utsname) -> &[c_char]) -> Result<Vec<u8>> {
    // SAFETY: zeros are a `utsname`, whose fields `uname` fills with C strings.
    unsafe {
        let mut host = std::mem::zeroed();
        ensure!(libc::uname(&mut host) == 0, Io, "uname: {}", io::Error::last_os_error());
        Ok(CStr::from_ptr(field(&host).as_ptr()).to_bytes().into())
    }
}

/// The host's name.
#[unsafe(no_mangle)]
pub extern "C" fn tnn_provenance_host_name() -> *const c_char {
    values::lend("host_name", || of_host(|host| &host.nodename))
}

/// Its system in lower case, such as "linux".
#[unsafe(no_mangle)]
pub extern "C" fn tnn_provenance_host_os() -> *const c_char {
    values::lend("host_os", || Ok(of_host(|host| &host.sysname)?.to_ascii_lowercase()))
}

/// Its architecture, such as "x86_64".
#[unsafe(no_mangle)]
pub extern "C" fn tnn_provenance_host_arch() -> *const c_char {
    values::lend("host_arch", || of_host(|host| &host.machine))
}
