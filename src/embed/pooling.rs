//! One vector from the states of a text's tokens.

/// Which of a text's token states make its vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The mean of all.
    Mean,
    /// That of the first token.
    Cls,
    /// That of the last token.
    Last,
    /// The greatest of all, in each place.
    Max,
}

impl Pooling {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::Mean, Self::Cls, Self::Last, Self::Max];

    /// `mean`, `cls`, `last` or `max`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mean => "mean",
            Self::Cls => "cls",
            Self::Last => "last",
            Self::Max => "max",
        }
    }

    /// The inverse of [`Self::name`].
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|own| own.name() == name)
    }

    /// `states` has `width` numbers for each of one or more tokens.
    pub(super) fn apply(self, states: &[f32], width: usize) -> Vec<f32> {
        let over_tokens = |combine: fn(f32, f32) -> f32| {
            let mut result = states[..width].to_vec();
            for state in states.chunks(width).skip(1) {
                result.iter_mut().zip(state).for_each(|(own, &next)| *own = combine(*own, next));
            }
            result
        };
        let tokens = (states.len() / width) as f32;
        match self {
            Self::Mean => over_tokens(|a, b| a + b).into_iter().map(|sum| sum / tokens).collect(),
            Self::Cls => states[..width].to_vec(),
            Self::Last => states[states.len() - width..].to_vec(),
            Self::Max => over_tokens(|a, b| if b > a || b.is_nan() { b } else { a }),
        }
    }
}
