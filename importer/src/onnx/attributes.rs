//! Reads a node's attributes and notes which were read, so that none is silently ignored.

use std::collections::HashMap;

use knok_run_ir::{ElementType, Fault, GraphError, Source, Tensor, ValueId};

use super::node::Node;
use super::proto::{self, AttributeKind};
use super::{Result, strings, tensor};

/// Each with its name, and whether it was read.
pub(super) struct Attributes<'m>(Vec<(&'m str, &'m proto::Attribute, bool)>);

impl<'m> Attributes<'m> {
    /// Those of `node`. A reference stands for one `of_call`, or for none if the call lacks it.
    pub fn of(
        node: &'m proto::Node,
        of_call: &HashMap<&'m str, &'m proto::Attribute>,
        source: &Source,
    ) -> Result<Self> {
        let mut attributes = Vec::new();
        for own in &node.attribute {
            let value = match of_call.get(own.reference.as_str()) {
                _ if own.reference.is_empty() => own,
                // Its names would belong to the caller.
                Some(value) if value.g.is_some() => {
                    let error =
                        GraphError::new(source, "passing a graph to a function is not supported");
                    return Err(error.with_fault(Fault::Unsupported).into());
                }
                Some(value) => value,
                None => continue,
            };
            attributes.push((own.name.as_str(), value, false));
        }
        Ok(Self(attributes))
    }

    pub fn unread(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, _, read)| !read).map(|(name, ..)| *name)
    }

    fn read(&mut self, name: &str) -> Option<&'m proto::Attribute> {
        let (_, attribute, read) = self.0.iter_mut().find(|(own, ..)| *own == name)?;
        *read = true;
        Some(attribute)
    }
}

impl<'m> Node<'_, 'm> {
    fn attribute(
        &mut self,
        name: &str,
        kind: AttributeKind,
    ) -> Result<Option<&'m proto::Attribute>> {
        match self.attributes.read(name) {
            Some(attribute) if attribute.kind != kind as i32 => {
                Err(self.error(format!("the attribute {name:?} must be of type {kind:?}")))
            }
            attribute => Ok(attribute),
        }
    }

    pub fn all_attributes(&mut self) -> Vec<(&'m str, &'m proto::Attribute)> {
        self.attributes.0.iter_mut().for_each(|(_, _, read)| *read = true);
        self.attributes.0.iter().map(|&(name, attribute, _)| (name, attribute)).collect()
    }

    /// Accepts an attribute that cannot change the result.
    pub fn ignore(&mut self, name: &str) {
        self.attributes.read(name);
    }

    /// Accepts a flag only while it is off.
    pub fn require_unset(&mut self, name: &str) -> Result<()> {
        match self.flag(name, false)? {
            true => self.refuse(format!("setting {name:?} is not supported")),
            false => Ok(()),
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

    /// The attribute `axis`, as a position among the axes of `x`.
    pub fn axis_of(&mut self, x: ValueId, default: isize) -> Result<usize> {
        let axis = self.axis(default)?;
        Ok(self.b.axis(x, axis)?)
    }

    /// An integer of one or more. Without a `default` it is required.
    pub fn positive(&mut self, name: &str, default: Option<usize>) -> Result<usize> {
        match self.int(name)? {
            Some(value @ 1..=knok_run_ir::MAX_MEASURED) => Ok(value as usize),
            Some(value) => Err(self.error(format!("{name:?} cannot be {value}"))),
            None => self.required(name, default),
        }
    }

    /// An integer of one or more, for which zero means that it is not given.
    pub fn nonzero(&mut self, name: &str) -> Result<Option<usize>> {
        self.int(name)?.filter(|&value| value != 0).map(|_| self.positive(name, None)).transpose()
    }

    pub fn element_type(&mut self, name: &str) -> Result<Option<ElementType>> {
        let code = self.int(name)?.filter(|&code| code != 0);
        code.map(tensor::element_type)
            .transpose()
            .or_else(|reason| self.refuse(reason).map(|()| None))
    }

    /// Reads `stash_type`, the type of intermediate results.
    pub fn require_float_stash(&mut self) -> Result<()> {
        if self.int("stash_type")?.is_some_and(|code| code != 1) {
            self.refuse("only a stash_type of float is supported")?;
        }
        Ok(())
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeKind::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    /// The attribute `axes`.
    pub fn axes(&mut self) -> Result<Option<Vec<isize>>> {
        Ok(self.ints("axes")?.map(|axes| axes.into_iter().map(|axis| axis as isize).collect()))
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
        choices.iter().copied().find(|choice| choice.as_bytes() == attribute.s).map_or_else(
            || {
                let value = String::from_utf8_lossy(&attribute.s);
                self.refuse(format!("{name} {value:?} is not supported, only {choices:?}"))
                    .map(|()| choices[0])
            },
            Ok,
        )
    }

    pub fn optional_text(&mut self, name: &str) -> Result<Option<String>> {
        let text = self.attribute(name, AttributeKind::String)?.map(|own| own.s.clone());
        strings::decoded(text.as_slice())
            .map(|mut texts| texts.pop())
            .map_err(|reason| self.error(format!("{name:?}: {reason}")))
    }

    pub fn text(&mut self, name: &str) -> Result<String> {
        self.optional_text(name).and_then(|text| self.required(name, text))
    }

    pub fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        let texts =
            self.attribute(name, AttributeKind::Strings)?.map_or(&[][..], |own| &own.strings);
        strings::decoded(texts).map_err(|reason| self.error(format!("{name:?}: {reason}")))
    }

    /// The ids of a tensor attribute, if it holds strings.
    pub fn string_tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let tensor = self.attribute(name, AttributeKind::Tensor)?.and_then(|a| a.t.as_ref());
        let Some(tensor) = tensor.filter(|tensor| tensor.data_type == tensor::STRING) else {
            return Ok(None);
        };
        let (shape, texts) = strings::of_tensor(tensor)
            .map_err(|reason| self.error(format!("{name:?}: {reason}")))?;
        self.ids(&shape, &texts).map(Some)
    }

    pub fn sparse_tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let sparse =
            self.attribute(name, AttributeKind::SparseTensor)?.and_then(|a| a.sparse.as_ref());
        let tensor = sparse.map(|sparse| self.translation.model.storage.dense(sparse)).transpose();
        tensor.map_err(|reason| self.error(format!("{name:?}: {reason}")))
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        let tensor = self.attribute(name, AttributeKind::Tensor)?.and_then(|a| a.t.as_ref());
        let is_unsupported = tensor.is_some_and(tensor::has_unsupported_type);
        let tensor = tensor.map(|tensor| self.translation.model.storage.tensor(tensor)).transpose();
        tensor.map_err(|reason| {
            self.error(format!("{name:?}: {reason}")).unsupported_if(is_unsupported)
        })
    }

    pub fn optional_graph(&mut self, name: &str) -> Result<Option<&'m proto::Graph>> {
        Ok(self.attribute(name, AttributeKind::Graph)?.and_then(|a| a.g.as_ref()))
    }

    pub fn graph(&mut self, name: &str) -> Result<&'m proto::Graph> {
        self.optional_graph(name).and_then(|graph| self.required(name, graph))
    }
}
