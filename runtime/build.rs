fn main() -> std::io::Result<()> {
    // These only run programs, and a compiler is built without them.
    knok_run_fingerprint::emit(&["devices.rs", "executable.rs", "iree", "placed.rs", "profile.rs"])
}
