//! Tells the linker how a Ruby extension differs from an ordinary library.

fn main() {
    let flags = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        // Ruby's own symbols are found when the extension is loaded.
        Ok("macos") => "-undefined,dynamic_lookup",
        // Ruby makes an extension's symbols global, so the core's C calls would stand in for those
        // of any libtannin that is loaded later.
        _ => "--exclude-libs,ALL",
    };
    println!("cargo::rustc-cdylib-link-arg=-Wl,{flags}");
    println!("cargo::rerun-if-changed=build.rs");
}
