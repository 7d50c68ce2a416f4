//! What reading and replacing files needs of the system, and std lacks.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::time::SystemTime;

/// The most descriptors that this process may have open.
pub fn descriptor_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur
}

/// The earliest time that a change to a file could be stamped with now.
#[cfg(target_os = "linux")]
pub fn file_clock() -> SystemTime {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut now) };
    SystemTime::UNIX_EPOCH + std::time::Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

#[cfg(not(target_os = "linux"))]
pub fn file_clock() -> SystemTime {
    SystemTime::now()
}

/// Gives `to` the access control list of `from`, or none if that has none.
#[cfg(target_os = "linux")]
pub fn copy_acl(from: &File, to: &File) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let (name, mut acl) = (c"system.posix_acl_access".as_ptr(), vec![0u8; 1 << 16]);
    // SAFETY: the name is a C string, and each call stays within `acl`.
    let status = unsafe {
        match libc::fgetxattr(from.as_raw_fd(), name, acl.as_mut_ptr().cast(), acl.len()) {
            // A new file inherits a list from its folder. Most have none to remove.
            ..0 => libc::fremovexattr(to.as_raw_fd(), name).max(0),
            len => libc::fsetxattr(to.as_raw_fd(), name, acl.as_ptr().cast(), len as usize, 0),
        }
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
pub fn copy_acl(_: &File, _: &File) -> io::Result<()> {
    Ok(())
}
