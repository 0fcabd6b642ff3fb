//! Turns strings into the ids that compiled code moves and compares, and back.

mod function;
mod pattern;

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use knok_run_ir::{Port, Signature, StringFunction, Tensor};

use crate::{Error, Result, Value};
use function::Function;

/// The string functions of a signature, ready to apply.
pub(crate) struct StringFunctions(Vec<Function>);

impl StringFunctions {
    pub fn new(signature: &Signature) -> Result<Self> {
        signature.string_functions.iter().map(Function::new).collect::<Result<_>>().map(Self)
    }

    /// `values` with ids in place of strings, and then the tables of each function.
    pub fn encode<'a>(
        &self,
        signature: &'a Signature,
        values: &'a [Value],
    ) -> Result<(StringTable<'a>, Cow<'a, [Value]>)> {
        let (ports, mut table) =
            (signature.given_inputs(), StringTable::new(&signature.vocabulary));
        if self.0.is_empty() && !ports.iter().any(Port::is_strings) {
            return Ok((table, values.into()));
        }
        Port::check_count(ports, values.len())?;
        let encode = |(port, value): (&Port, &Value)| match value.as_strings() {
            Some(strings) if port.is_strings() => {
                let ids = Vec::from_iter(strings.iter().map(|string| table.id(string)));
                Ok(Tensor::new(value.shape(), ids)?.into())
            }
            None if !port.is_strings() => Ok(value.clone()),
            _ => Err(port.wrong_kind().into()),
        };
        let mut encoded = ports.iter().zip(values).map(encode).collect::<Result<Vec<_>>>()?;
        for function in &self.0 {
            encoded.extend(table.tabulate(function)?.map(Value::from));
        }
        Ok((table, encoded.into()))
    }
}

/// The model's strings, and then those that only this call has.
pub(crate) struct StringTable<'a> {
    vocabulary: &'a [String],
    added: Vec<Rc<str>>,
    /// Of every string that the call has brought up, whether or not the model has it.
    ids: HashMap<Rc<str>, i32>,
}

impl<'a> StringTable<'a> {
    fn new(vocabulary: &'a [String]) -> Self {
        Self { vocabulary, added: Vec::new(), ids: HashMap::new() }
    }

    fn id(&mut self, string: &str) -> i32 {
        if let Some(&id) = self.ids.get(string) {
            return id;
        }
        let shared = Rc::<str>::from(string);
        let known = self.vocabulary.binary_search_by(|known| known.as_str().cmp(string));
        let id = known.unwrap_or_else(|_| {
            self.added.push(Rc::clone(&shared));
            self.vocabulary.len() + self.added.len() - 1
        });
        self.ids.insert(shared, id as i32);
        id as i32
    }

    /// The results of `function` for each string that can reach it. See [`StringFunction`].
    fn tabulate(&mut self, function: &Function) -> Result<[Tensor; StringFunction::TABLES]> {
        // Operators pad with the empty string.
        self.id("");
        for string in self.vocabulary.iter().filter(|_| function.stored.reads_vocabulary) {
            self.id(string);
        }
        let mut arguments =
            Vec::from_iter(self.ids.iter().map(|(string, &id)| (id, Rc::clone(string))));
        arguments.sort_unstable_by_key(|&(id, _)| id);
        let count = self.vocabulary.len() + self.added.len();
        // The first item is never a result, and keeps the table from being empty.
        let (mut spans, mut items) = (vec![0; 2 * count], vec![0]);
        for (id, string) in arguments {
            let results = function.apply(&string);
            spans[2 * id as usize..][..2]
                .copy_from_slice(&[items.len() as i32, results.len() as i32]);
            items.extend(results.iter().map(|result| self.id(result)));
        }
        Ok([Tensor::new([count, 2], spans)?, Tensor::new([items.len()], items)?])
    }

    pub fn decode(&self, ids: &Value) -> Result<Value> {
        let string = |&id: &i32| {
            let position = usize::try_from(id).ok()?;
            let known = self.vocabulary.get(position).map(String::as_str);
            known.or_else(|| Some(&**self.added.get(position - self.vocabulary.len())?))
        };
        let strings = ids.as_slice()?.iter().map(string).collect::<Option<Vec<_>>>();
        let unknown = || Error::Options("an output holds an id that is no string's".to_owned());
        Value::strings(ids.shape(), strings.ok_or_else(unknown)?)
    }
}
