//! Gives the shared library the name under which programs that link it will look for it, and only
//! its own exports. Also sets `cfg(wgpu)`, for either feature that brings that library.

use std::env::var;

fn main() {
    let has = |feature| var(format!("CARGO_FEATURE_{feature}")).is_ok();
    println!("cargo::rustc-check-cfg=cfg(wgpu)");
    if has("WGPU") || has("METAL") && var("CARGO_CFG_TARGET_OS").as_deref() == Ok("macos") {
        println!("cargo::rustc-cfg=wgpu");
    }
    // The number stays at 0 for as long as the interface only grows. macOS gets its name on install.
    if var("CARGO_CFG_TARGET_VENDOR").as_deref() != Ok("apple") {
        // Unlike `rustc-cdylib-link-arg`, this does not reach libraries that depend on the crate.
        println!("cargo::rustc-link-arg=-Wl,-soname,libtannin.so.0");
        // llguidance has C calls of its own, which are no part of the library's interface.
        println!("cargo::rustc-link-arg=-Wl,--exclude-libs,ALL");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
