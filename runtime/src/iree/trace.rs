//! Records when each kernel runs, through IREE's profiling interface.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use super::{Device, Result, check, sys};

const FUNCTIONS: &[u8] = b"application/vnd.iree.hal.profile.executable-functions";
const EVENTS: &[u8] = b"application/vnd.iree.hal.profile.host-execution-events";

/// One run of a kernel, in nanoseconds of the host's clock.
pub(crate) struct Span {
    pub kernel: String,
    pub start: i64,
    pub end: i64,
}

/// IREE sees only the first field.
#[repr(C)]
struct Sink {
    resource: sys::iree_hal_resource_t,
    /// Each is a content type, and records of that type.
    chunks: Mutex<Vec<(Vec<u8>, Vec<u8>)>>,
}

type Metadata = *const sys::iree_hal_profile_chunk_metadata_t;

static METHODS: sys::iree_hal_profile_sink_vtable_t = {
    extern "C" fn destroy(_: *mut sys::iree_hal_profile_sink_t) {}
    extern "C" fn begin(_: *mut sys::iree_hal_profile_sink_t, _: Metadata) -> sys::iree_status_t {
        null_mut()
    }
    extern "C" fn end(
        _: *mut sys::iree_hal_profile_sink_t,
        _: Metadata,
        _: sys::iree_status_code_t,
    ) -> sys::iree_status_t {
        null_mut()
    }
    sys::iree_hal_profile_sink_vtable_t {
        destroy: Some(destroy),
        begin_session: Some(begin),
        write: Some(write),
        end_session: Some(end),
    }
};

unsafe extern "C" fn write(
    sink: *mut sys::iree_hal_profile_sink_t,
    metadata: Metadata,
    count: usize,
    parts: *const sys::iree_const_byte_span_t,
) -> sys::iree_status_t {
    // SAFETY: `sink` is the one that `trace` made, and IREE's spans are alive for this call.
    unsafe {
        let (sink, kind) = (&*sink.cast::<Sink>(), (*metadata).content_type);
        let parts = (0..count).map(|i| *parts.add(i)).filter(|part| part.data_length > 0);
        let bytes = parts.flat_map(|part| std::slice::from_raw_parts(part.data, part.data_length));
        let kind = std::slice::from_raw_parts(kind.data.cast::<u8>(), kind.size);
        let chunk = (kind.to_vec(), bytes.copied().collect());
        sink.chunks.lock().unwrap_or_else(PoisonError::into_inner).push(chunk);
    }
    null_mut()
}

/// Runs `work`, and returns the kernels that ran on `device` meanwhile, by their starts.
pub(crate) fn trace<T>(device: &Device, work: impl FnOnce() -> T) -> Result<(T, Vec<Span>)> {
    let resource = sys::iree_hal_resource_t { ref_count: 1, vtable: (&raw const METHODS).cast() };
    // Leaked if `work` panics, since the device then still holds it.
    let sink = Box::into_raw(Box::new(Sink { resource, chunks: Mutex::default() }));
    let families = sys::iree_hal_device_profiling_data_family_bits_t_IREE_HAL_DEVICE_PROFILING_DATA_HOST_EXECUTION_EVENTS
        | sys::iree_hal_device_profiling_data_family_bits_t_IREE_HAL_DEVICE_PROFILING_DATA_EXECUTABLE_METADATA;
    let options = sys::iree_hal_device_profiling_options_t {
        data_families: families.into(),
        sink: sink.cast(),
        ..Default::default()
    };
    // SAFETY: The device has let go of the sink once profiling has ended, or has failed to begin.
    let (result, sink) = unsafe {
        let began = check(sys::iree_hal_device_profiling_begin(device.enter(), &options));
        let result = began.map(|()| work()).and_then(|result| {
            check(sys::iree_hal_device_profiling_end(device.enter())).map(|()| result)
        });
        (result, Box::from_raw(sink))
    };
    Ok((result?, spans(&sink.chunks.into_inner().unwrap_or_else(PoisonError::into_inner))))
}

fn spans(chunks: &[(Vec<u8>, Vec<u8>)]) -> Vec<Span> {
    let of_kind = |wanted| chunks.iter().filter(move |(kind, _)| kind == wanted);
    let mut names = HashMap::new();
    for (_, bytes) in of_kind(FUNCTIONS) {
        // SAFETY: The record is plain integers.
        let functions =
            unsafe { records::<sys::iree_hal_profile_executable_function_record_t>(bytes) };
        for (record, rest) in functions {
            let name = rest.get(..record.name_length as usize).unwrap_or_default();
            let key = (record.executable_id, record.function_ordinal);
            names.insert(key, String::from_utf8_lossy(name).into_owned());
        }
    }
    // SAFETY: The record is plain integers.
    let events = of_kind(EVENTS).flat_map(|(_, bytes)| unsafe {
        records::<sys::iree_hal_profile_host_execution_event_t>(bytes)
    });
    let mut spans = Vec::from_iter(events.filter_map(|(event, _)| {
        let kernel = names.get(&(event.executable_id, event.function_ordinal))?.clone();
        Some(Span { kernel, start: event.start_host_time_ns, end: event.end_host_time_ns })
    }));
    spans.sort_by_key(|span| span.start);
    spans
}

/// Records that each start with their length, and the bytes of each that follow its `T`.
///
/// # Safety
///
/// Any bytes must be a valid `T`.
unsafe fn records<T>(mut bytes: &[u8]) -> impl Iterator<Item = (T, &[u8])> {
    std::iter::from_fn(move || {
        let length = u32::from_ne_bytes(*bytes.first_chunk()?) as usize;
        let record = bytes.split_off(..length)?;
        let rest = record.get(size_of::<T>()..)?;
        // SAFETY: The record is at least as long as a `T`.
        Some((unsafe { record.as_ptr().cast::<T>().read_unaligned() }, rest))
    })
}
