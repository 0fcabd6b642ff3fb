//! The errors that the macros give. `TRYBUILD=overwrite` rewrites the expected ones.
//!
//! The cases name this crate `knok_run`, which spares trybuild a build of IREE's runtime.

#[test]
fn each_mistake_is_shown_where_it_is() {
    trybuild::TestCases::new().compile_fail("tests/errors/*.rs");
}
