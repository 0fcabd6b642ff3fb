//! What the name of an ONNX value stands for.

use knok_run_ir::{MapKeys, ValueId};

use super::list::List;

/// An optional that holds something is that thing.
#[derive(Clone, PartialEq)]
pub(super) enum Item {
    Tensor(ValueId),
    /// Their ids.
    Strings(ValueId),
    /// Ids of one shape, whose strings the host concatenates after the call.
    Joined(Vec<ValueId>),
    /// Its length is known at import.
    Sequence(Vec<ValueId>),
    List(List),
    /// The elements and the shape of a tensor that has one of several ranks.
    AnyRank([ValueId; 2], Vec<usize>),
    /// A matrix with a row for each map.
    Maps(MapKeys, ValueId),
    /// An omitted input, or an optional that holds nothing.
    Absent,
}

impl Item {
    /// The tensors that hold it.
    pub fn tensors(&self) -> &[ValueId] {
        match self {
            Self::Tensor(value) | Self::Strings(value) | Self::Maps(_, value) => {
                std::slice::from_ref(value)
            }
            Self::Sequence(values) | Self::Joined(values) => values,
            Self::List(List { parts, .. }) | Self::AnyRank(parts, _) => parts,
            Self::Absent => &[],
        }
    }

    pub fn as_tensor(&self) -> Option<ValueId> {
        if let Self::Tensor(value) = self { Some(*value) } else { None }
    }

    pub fn is_sequence(&self) -> bool {
        matches!(self, Self::Sequence(_) | Self::List(_))
    }

    /// The tensors of all `items`, in order.
    pub fn flatten(items: &[Self]) -> Vec<ValueId> {
        items.iter().flat_map(Self::tensors).copied().collect()
    }

    /// The inverse of [`Self::flatten`], for items like `forms`.
    pub fn regroup(forms: &[Self], values: &[ValueId]) -> Vec<Self> {
        let mut items = forms.to_vec();
        let slots = items.iter_mut().flat_map(|item| match item {
            Self::Tensor(value) | Self::Strings(value) | Self::Maps(_, value) => {
                std::slice::from_mut(value)
            }
            Self::Sequence(values) | Self::Joined(values) => values,
            Self::List(List { parts, .. }) | Self::AnyRank(parts, _) => parts,
            Self::Absent => &mut [],
        });
        slots.zip(values).for_each(|(slot, &value)| *slot = value);
        items
    }

    /// Whether the two are of one kind, and held in equally many tensors.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Maps(own, _), Self::Maps(other, _)) => own == other,
            _ => {
                std::mem::discriminant(self) == std::mem::discriminant(other)
                    && self.tensors().len() == other.tensors().len()
            }
        }
    }
}
