fn main() -> std::io::Result<()> {
    knok_run_fingerprint::emit(&[])
}
