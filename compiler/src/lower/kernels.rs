//! Emits the kernel calls of the plan.

use knok_run_ir::ValueId;
use knok_run_runtime::Site;

use super::Lowering;
use super::dispatch::Operand;
use crate::kernel::{Call, Code, Input, Prepacked};
use crate::mlir::Value;
use crate::plan::Choice;

impl<'c, 'g> Lowering<'c, 'g, '_> {
    pub(super) fn kernel(&mut self, choice: &Choice<'g>) {
        let (graph, Choice { fusion, call }, earlier) = (self.graph, choice, self.out.sites.len());
        self.locate(graph.node(fusion.anchor));
        let result = match self.plan.is_kept(fusion.result) {
            true => self.in_first_call(|this| this.call(call)),
            false => self.call(call),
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

    pub(super) fn call(&mut self, call: &Call<'g>) -> Value<'c> {
        match &call.code {
            Code::Vector { kernel, flushes_subnormals } => {
                let inputs = self.inputs(call);
                self.launch_vector(&**kernel, *flushes_subnormals, &inputs, &call.result)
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
            Input::Call(helper) => (self.call(helper), helper.result.clone()),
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
