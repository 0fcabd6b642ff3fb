//! Emits the kernel calls of the plan.

use knok_run_ir::ValueId;
use knok_run_runtime::Site;

use super::Lowering;
use super::dispatch::Operand;
use crate::kernel::{Call, Code, Input, Prepacked};
use crate::mlir::Value;
use crate::plan::Choice;

/// The result of a helper kernel, and the values that it came from.
pub(super) type SharedResult<'c> = (Operand<'c>, Vec<ValueId>);

impl<'c, 'g> Lowering<'c, 'g, '_> {
    pub(super) fn kernel(&mut self, choice: &Choice<'g>) {
        let (graph, Choice { fusion, call }, earlier) = (self.graph, choice, self.out.sites.len());
        self.locate(graph.node(fusion.anchor));
        let result = match self.plan.is_kept(fusion.result) {
            true => {
                let outside = std::mem::take(&mut self.shared_results);
                let result = self.in_first_call(|this| this.call(call));
                self.shared_results = outside;
                result
            }
            false => {
                let target = self.concatenation_of(fusion.result);
                self.call_into(call, target)
            }
        };
        self.tensors.insert(fusion.result, result);

        // The profile counts the arithmetic with the last launch.
        let members = fusion.members.iter();
        let products = Vec::from_iter(members.filter_map(|&id| graph.products(graph.node(id))));
        match self.out.sites[earlier..].last_mut() {
            Some(site) => site.products = products,
            None => {
                self.out.sites.push(Site { kernel: None, source: self.source.clone(), products })
            }
        }
    }

    /// The buffer that `value` shares, if it is a concatenation in place or a part of one.
    fn concatenation_of(&mut self, value: ValueId) -> Option<Value<'c>> {
        let parts = self.graph.definition(value).map_or(&[][..], |(_, operands)| operands);
        let whole = [value].iter().chain(parts).find_map(|&own| self.plan.whole_of(own))?;
        if !self.tensors.contains_key(&whole) {
            let buffer = self.new_buffer(self.graph.ty(whole));
            self.tensors.insert(whole, buffer);
        }
        Some(self.tensors[&whole])
    }

    pub(super) fn call(&mut self, call: &Call<'g>) -> Value<'c> {
        self.call_into(call, None)
    }

    fn call_into(&mut self, call: &Call<'g>, target: Option<Value<'c>>) -> Value<'c> {
        match &call.code {
            Code::Vector { kernel, flushes_subnormals } => {
                let inputs = self.inputs(call);
                let result = self.launch_vector(
                    &**kernel,
                    *flushes_subnormals,
                    &inputs,
                    (&call.result, target),
                );
                let temporaries = call.inputs.iter().zip(inputs).skip(kernel.is_in_place().into());
                for (input, buffer) in temporaries {
                    if matches!(input, Input::Call(helper) if shared_key(helper).is_none()) {
                        self.set_aside(buffer);
                    }
                }
                result
            }
            Code::Scalar(kernel) => {
                let inputs = self.inputs(call);
                self.scalar_kernel(&**kernel, inputs, &call.result)
            }
        }
    }

    fn inputs(&mut self, call: &Call<'g>) -> Vec<Operand<'c>> {
        call.inputs.iter().map(|input| self.input(input)).collect()
    }

    fn input(&mut self, input: &Input<'g>) -> Operand<'c> {
        match input {
            Input::Value(value) => self.operand(*value),
            Input::Prepacked(weights) => (self.prepacked(weights), weights.ty.clone()),
            Input::Call(helper) => (self.helper(helper), helper.result.clone()),
        }
    }

    fn helper(&mut self, call: &Call<'g>) -> Value<'c> {
        let Some(key) = shared_key(call) else { return self.call(call) };
        if let Some(((result, _), _)) = self.shared_results.get(&key) {
            return *result;
        }
        let result = self.call(call);
        self.shared_results.insert(key, ((result, call.result.clone()), call.reads()));
        result
    }

    /// Lets later kernels write the buffers of `values`, and those that helpers made of them.
    pub(super) fn release(&mut self, values: &[ValueId]) {
        for &value in values {
            let (buffer, tensors) = (self.tensors[&value], &self.tensors);
            let is_derived = |_: &String, (_, sources): &mut SharedResult<'c>| {
                sources.iter().any(|own| tensors.get(own) == Some(&buffer))
            };
            let derived = Vec::from_iter(self.shared_results.extract_if(.., is_derived));
            derived.into_iter().for_each(|(_, (result, _))| self.set_aside(result));
            self.set_aside((buffer, self.graph.ty(value).clone()));
        }
    }

    /// Constants are always arguments here, since a kernel reads them from a buffer.
    pub(super) fn operand(&mut self, value: ValueId) -> Operand<'c> {
        let tensor = match self.graph.constant(value) {
            Some(constant) => self.weight(constant),
            None => self.held(value),
        };
        (tensor, self.graph.ty(value).clone())
    }

    fn prepacked(&mut self, weights: &Prepacked<'g>) -> Value<'c> {
        let (position, pack) = (self.out.weights.len(), weights.pack.clone());
        let argument = self.derived_weight(&weights.ty, weights.origin.clone(), move || pack());
        let is_new = position < self.out.weights.len();
        let layout = weights.layout.clone().filter(|_| is_new);
        self.out.panels.extend(layout.map(|layout| (position, layout)));
        argument
    }
}

/// What tells the result of a helper from any other, if kernels may share it.
fn shared_key(helper: &Call) -> Option<String> {
    let Code::Vector { kernel, .. } = &helper.code else { return None };
    kernel.shares_result().then(|| format!("{kernel:?} {:?}", helper.reads()))
}
