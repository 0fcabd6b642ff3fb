//! The fields of `onnx.proto` that the importer reads. Weights stay slices of the mapped file.

mod generated;

pub use generated::*;

impl Graph {
    /// The names that initializers define, dense ones first.
    pub fn constant_names(&self) -> impl Iterator<Item = &str> {
        let sparse = self.sparse_initializer.iter().map(|sparse| &sparse.values);
        self.initializer.iter().chain(sparse).map(|tensor| tensor.name.as_str())
    }
}

impl Node {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_ref())
    }
}
