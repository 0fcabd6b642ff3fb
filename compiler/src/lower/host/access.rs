//! Every access to the contents of a buffer.
//!
//! It is direct, through the modules of IREE's inline HAL. IREE's own tools refuse to load those beside the
//! full HAL, so code for them submits each access to the device's queue, and waits.

use knok_run_ir::ElementType::{self, I32, I64};
use melior::ir::ValueLike;

use super::STORAGE;
use crate::lower::Lowering;
use crate::mlir::{Index, Number, Value};

impl<'c> Lowering<'c, '_, '_> {
    /// Every buffer passes through here where it is defined.
    pub(in crate::lower) fn adopt(&mut self, buffer: Value<'c>) -> Value<'c> {
        if !self.host().is_queued {
            let storage = self.e.op("hal_inline.buffer.storage", &[buffer]);
            let storage = storage.result(self.e.ty(STORAGE));
            self.host().storages.insert(buffer.to_raw().ptr.addr(), storage);
        }
        buffer
    }

    /// Nothing if accesses are queued.
    fn storage(&mut self, buffer: Value<'c>) -> Option<Value<'c>> {
        let host = self.host();
        (!host.is_queued).then(|| host.storages[&buffer.to_raw().ptr.addr()])
    }

    /// The first element of `buffer`, on the host.
    pub(in crate::lower) fn first(
        &mut self,
        buffer: Value<'c>,
        element: ElementType,
    ) -> Number<'c> {
        let e = self.e;
        let [zero, length] = [0, element.bytes()].map(|bytes| e.index(bytes).value());
        let load = match self.storage(buffer) {
            Some(storage) => e.op("util.buffer.load", &[storage, length, zero, length]),
            None => e.op("hal.buffer.load", &[buffer, zero]),
        };
        e.unstored(load.result(e.ty(&e.storage(element))), element)
    }

    pub(super) fn set_first(&mut self, buffer: Value<'c>, number: Number<'c>) {
        let e = self.e;
        let [zero, length] = [0, number.element.bytes()].map(|bytes| e.index(bytes).value());
        match self.storage(buffer) {
            Some(storage) => {
                e.op("util.buffer.store", &[number.value, storage, length, zero, length])
            }
            None => e.op("hal.buffer.store", &[number.value, buffer, zero]),
        }
        .done();
    }

    /// Copies the first `length` bytes of `source` to `offset` in `target`.
    pub(super) fn copy(
        &mut self,
        source: Value<'c>,
        target: Value<'c>,
        offset: Index<'c>,
        length: Index<'c>,
    ) {
        let (e, end) = (self.e, offset + length);
        let [zero, end, offset, length] = [e.index(0), end, offset, length].map(Index::value);
        if let Some((source, target)) = self.storage(source).zip(self.storage(target)) {
            return e
                .op("util.buffer.copy", &[source, length, zero, target, end, offset, length])
                .done();
        }
        self.submit(|commands| {
            let operands = [commands, source, zero, target, offset, length];
            e.op("hal.command_buffer.copy_buffer", &operands).attribute("flags", "0").done()
        });
    }

    pub(super) fn dispatch(
        &mut self,
        executable: Value<'c>,
        ordinal: usize,
        grid: [Index<'c>; 2],
        constants: &[Value<'c>],
        buffers: &[Value<'c>],
    ) {
        let (e, zeros) = (self.e, vec![self.e.index(0).value(); buffers.len()]);
        let mut fixed = vec![executable, e.splat(ordinal as f64, I64, 1).value];
        fixed.extend([grid[0], grid[1], e.index(1)].map(Index::value));
        let dispatch = |name, fixed: &[Value<'c>], buffers: &[Value<'c>], lengths: &[Value<'c>]| {
            let lists =
                Vec::from_iter(fixed.chunks(1).chain([constants, buffers, &zeros, lengths]));
            e.op(name, &lists.concat()).segments(&Vec::from_iter(lists.iter().map(|own| own.len())))
        };
        if let Some(storages) =
            buffers.iter().map(|&own| self.storage(own)).collect::<Option<Vec<_>>>()
        {
            // Kernels check no bounds, so they need no lengths.
            return dispatch("hal_loader.executable.dispatch", &fixed, &storages, &zeros).done();
        }
        let length =
            |&buffer: &Value<'c>| e.op("hal.buffer.length", &[buffer]).result(e.ty("index"));
        let lengths = Vec::from_iter(buffers.iter().map(length));
        self.submit(|commands| {
            fixed.insert(0, commands);
            dispatch("hal.command_buffer.dispatch", &fixed, buffers, &lengths)
                .attribute("flags", "0")
                .done()
        });
    }

    /// Runs the command that `record` adds to a command buffer.
    fn submit(&mut self, record: impl FnOnce(Value<'c>)) {
        let (e, device) = (self.e, self.once("device", |device| device));
        let [any_queue, forever] = [I64, I32].map(|element| e.splat(-1.0, element, 1).value);
        // One shot, of transfers and dispatches.
        let commands =
            e.op("hal.command_buffer.create", &[device, any_queue]).attribute("modes", "1 : i32");
        let commands =
            commands.attribute("command_categories", "3 : i32").result(e.ty("!hal.command_buffer"));
        record(commands);
        e.op("hal.command_buffer.finalize", &[commands]).done();
        let (flagged, fence) = (
            |name, operands: &[Value<'c>]| e.op(name, operands).attribute("flags", "0"),
            e.ty("!hal.fence"),
        );
        let (nothing, done) = (
            e.op("util.null", &[]).result(fence),
            flagged("hal.fence.create", &[device]).result(fence),
        );
        flagged("hal.device.queue.execute", &[device, any_queue, nothing, done, commands]).done();
        let status = flagged("hal.fence.await", &[forever, done]).result(e.ty("i32"));
        e.op("util.status.check_ok", &[status]).done();
    }
}
