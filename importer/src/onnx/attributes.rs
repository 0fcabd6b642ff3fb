//! Reads a node's attributes and notes which were read, so that none is silently ignored.

use knok_run_ir::Tensor;

use super::Result;
use super::node::Node;
use super::proto::{self, AttributeKind};

impl<'m> Node<'_, 'm> {
    fn attribute(
        &mut self,
        name: &str,
        kind: AttributeKind,
    ) -> Result<Option<&'m proto::Attribute>> {
        let attributes = &self.proto.attribute;
        let Some(position) = attributes.iter().position(|attribute| attribute.name == name) else {
            return Ok(None);
        };
        self.attributes_read[position] = true;
        if attributes[position].kind != kind as i32 {
            return Err(self.error(format!("the attribute {name:?} must be of type {kind:?}")));
        }
        Ok(Some(&attributes[position]))
    }

    /// Accepts an attribute that cannot change the result.
    pub fn ignore(&mut self, name: &str) {
        for (attribute, read) in self.proto.attribute.iter().zip(&mut self.attributes_read) {
            *read |= attribute.name == name;
        }
    }

    pub fn required<T>(&self, name: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.error(format!("{name:?} is missing")))
    }

    pub fn int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeKind::Int)?.map(|attribute| attribute.i))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// The attribute `axis`.
    pub fn axis(&mut self, default: isize) -> Result<isize> {
        Ok(self.int("axis")?.map_or(default, |axis| axis as isize))
    }

    /// Reads `stash_type`, the type of intermediate results.
    pub fn require_float_stash(&mut self) -> Result<()> {
        if self.int("stash_type")?.is_some_and(|code| code != 1) {
            return Err(self.error("only a stash_type of float is supported"));
        }
        Ok(())
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeKind::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    /// A list of integers that cannot be negative.
    pub fn counts(&mut self, name: &str) -> Result<Option<Vec<usize>>> {
        let Some(values) = self.ints(name)? else { return Ok(None) };
        let counts = values.iter().map(|&value| usize::try_from(value)).collect::<Result<_, _>>();
        counts
            .map(Some)
            .map_err(|_| self.error(format!("{name:?} is {values:?}, with a negative entry")))
    }

    pub fn float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.attribute(name, AttributeKind::Float)?.map(|attribute| attribute.f))
    }

    pub fn float_or(&mut self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default).into())
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.attribute(name, AttributeKind::Floats)?.map(|attribute| attribute.floats.clone()))
    }

    /// A string that must be one of `choices`. The first is the default.
    pub fn choice(&mut self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some(attribute) = self.attribute(name, AttributeKind::String)? else {
            return Ok(choices[0]);
        };
        choices.iter().copied().find(|choice| choice.as_bytes() == attribute.s).ok_or_else(|| {
            let value = String::from_utf8_lossy(&attribute.s);
            self.error(format!("{name} {value:?} is not supported, only {choices:?}"))
        })
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let tensor = self.attribute(name, AttributeKind::Tensor)?.and_then(|a| a.t.as_ref());
        let tensor = tensor.map(|tensor| self.translation.model.storage.tensor(tensor)).transpose();
        tensor.map_err(|reason| self.error(format!("{name:?}: {reason}")))
    }

    pub fn graph(&mut self, name: &str) -> Result<&'m proto::Graph> {
        let graph = self.attribute(name, AttributeKind::Graph)?.and_then(|a| a.g.as_ref());
        self.required(name, graph)
    }
}
