//! The numbers, lists and sections of MLIR's bytecode.

use bytes::{Buf, Bytes};

/// The reason why a file cannot be read.
pub(super) type Read<T> = Result<T, String>;

const HAS_ALIGNMENT: u8 = 0x80;

#[derive(Clone, Default)]
pub(super) struct Reader {
    rest: Bytes,
    /// Where `rest` starts in the bytecode, which padding depends on.
    offset: usize,
}

pub(super) fn damaged<T>(what: &str) -> Read<T> {
    Err(format!("it is truncated or damaged ({what})"))
}

impl Reader {
    pub fn new(rest: Bytes) -> Self {
        Self { rest, offset: 0 }
    }

    pub fn rest(&self) -> &Bytes {
        &self.rest
    }

    pub fn part(&mut self, length: usize) -> Read<Self> {
        if length > self.rest.len() {
            return damaged("a part ends early");
        }
        self.offset += length;
        Ok(Self { rest: self.rest.split_to(length), offset: self.offset - length })
    }

    pub fn byte(&mut self) -> Read<u8> {
        Ok(self.part(1)?.rest[0])
    }

    /// The zeros at the low end of the first byte count the bytes that follow.
    pub fn unsigned(&mut self) -> Read<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros() as usize;
        let high = self.part(more)?.rest.get_uint_le(more);
        Ok(if more == 8 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Read<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Read<usize> {
        usize::try_from(self.unsigned()?).or_else(|_| damaged("a number is too large"))
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Read<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    /// The bits of an integer or float of this width.
    pub fn bits(&mut self, width: usize) -> Read<i64> {
        if width <= 8 { self.byte().map(i64::from) } else { self.signed() }
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        // Each item takes a byte, so a false count fails before it fills the memory.
        (0..self.index()?).map(|_| item(self)).collect()
    }

    /// Bytes that follow their length.
    pub fn sized(&mut self) -> Read<Self> {
        self.index().and_then(|length| self.part(length))
    }

    pub fn until_zero(&mut self) -> Read<String> {
        let length = self.rest.iter().position(|&byte| byte == 0).unwrap_or(self.rest.len());
        Ok(String::from_utf8_lossy(&self.part(length + 1)?.rest[..length]).into_owned())
    }

    pub fn section(&mut self) -> Read<(u8, Self)> {
        let (id, length) = (self.byte()?, self.index()?);
        if id & HAS_ALIGNMENT != 0 {
            let alignment = self.index()?;
            let start = self.offset.checked_next_multiple_of(alignment);
            self.part(start.map_or(usize::MAX, |start| start - self.offset))?;
        }
        Ok((id & !HAS_ALIGNMENT, self.part(length)?))
    }
}

/// The item at an index that the file gave.
pub(super) fn entry<T: Clone>(items: &[T], index: usize) -> Read<T> {
    items.get(index).cloned().map_or_else(|| damaged("an index is out of range"), Ok)
}
