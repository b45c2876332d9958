//! Passes a call on to its handler, with the addresses of guarded copies.
//!
//! Every `unsafe fn` here needs a frame that is valid by XLA's rules, for the length of the call.
//! An error of XLA's travels as its address, which is 0 for none.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{mem, ptr};

use super::frame::*;
use super::spy::{self, Seen};
use crate::backend::BackendKind;
use crate::error::{Error, Result, catch_panic, error};
use crate::interop::default_client;
use crate::os::leak::keep_for_ever;
use crate::os::symbols;
use crate::redzone::checked::{
    Call, Check, CheckOptions, Checker, Operand, device_for, operand_name,
};
use crate::sys::xla_ffi::*;

/// A handler, and how to check it.
pub struct Wrapped {
    pub handler: XLA_FFI_Handler,
    pub backend: BackendKind,
    pub checker: Checker,
    /// The calls that we failed.
    pub failures: AtomicUsize,
    /// Whether it gave a future whose end we cannot see. Each such call would leak its copies.
    is_lost: AtomicBool,
}

impl Wrapped {
    pub fn new(handler: XLA_FFI_Handler, backend: BackendKind, options: CheckOptions) -> Wrapped {
        let (failures, is_lost) = Default::default();
        Wrapped { handler, backend, checker: Checker::new(options), failures, is_lost }
    }

    /// The body of every entry point.
    #[inline(never)]
    pub unsafe fn handle(&'static self, frame: *mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error {
        // SAFETY: the frame is valid, and so is all that it points to.
        unsafe {
            if let Some(metadata) = metadata_query(&*frame) {
                let failure = (self.handler)(frame);
                if failure.is_null() && self.backend == BackendKind::Cuda {
                    // A check waits for the stream, which a command buffer cannot record.
                    (*metadata).traits &= !XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE;
                }
                return failure;
            }
            if (*frame).stage != XLA_FFI_ExecutionStage_EXECUTE {
                return (self.handler)(frame);
            }
            self.answer(&*(*frame).api, || self.execute(&mut *frame)) as _
        }
    }

    /// What XLA is to hear of `work`, which gives the handler's own error or one of ours.
    unsafe fn answer(&self, api: &XLA_FFI_Api, work: impl FnOnce() -> Result<usize>) -> usize {
        catch_panic(work).unwrap_or_else(|error| {
            self.failures.fetch_add(1, Relaxed);
            let symbol = || symbols::locate(self.handler as usize)?.function;
            let name = self.checker.options.name.clone().or_else(symbol);
            let error = name.into_iter().fold(error, Error::context).context("rawbuf.checked");
            // SAFETY: the table is XLA's.
            unsafe { to_xla(api, &error) as usize }
        })
    }

    unsafe fn execute(&'static self, frame: &mut XLA_FFI_CallFrame) -> Result<usize> {
        if self.is_lost.load(Relaxed) {
            return Err(lost());
        }
        // SAFETY: the frame is valid, and XLA keeps the buffers and the stream until the call ends.
        unsafe {
            let (mut buffers, operands) = Buffers::read(frame)?;
            let stream = stream_of(frame, self.backend)?;
            let Some(device) =
                device_for(&operands, self.backend)?.or_else(|| device_of_call(frame))
            else {
                return Ok((self.handler)(frame) as usize);
            };
            let space = default_client(self.backend)?.device(device)?.default_memory().clone();
            let call = Call::new(&operands, space, stream, &self.checker.options)?;
            let (mut check, addresses) = self.checker.begin(call)?;
            let (failure, seen) = buffers.call(self.handler, frame, &addresses)?;
            if !frame.future.is_null() {
                return self.finish_later(frame, seen, check, buffers).map(|()| failure);
            }
            if let Some(failure) = judge(&*frame.api, &mut check, failure)? {
                return Ok(failure);
            }
            // A token orders side effects, and a call without results has nothing else.
            let has_effects = buffers.all.len() > operands.len() || frame.rets.size == 0;
            let mut again = |addresses: &[usize]| {
                let (failure, _) = buffers.call(self.handler, frame, addresses)?;
                match mem::replace(&mut frame.future, ptr::null_mut()).is_null() {
                    true => Ok(succeeded(&*frame.api, failure as _)),
                    false => Err(lost()),
                }
            };
            let finished = check.finish(Some(&mut again), seen.has_state || has_effects);
            if finished.as_ref().is_err_and(|error| *error == lost()) {
                self.lose(check, buffers);
            }
            finished.map(|()| 0)
        }
    }

    /// The frame is gone by then, so the call cannot be repeated.
    unsafe fn finish_later(
        &'static self,
        frame: &mut XLA_FFI_CallFrame,
        seen: Seen,
        mut check: Check,
        buffers: Buffers,
    ) -> Result {
        if frame.future as usize != seen.future {
            frame.future = ptr::null_mut();
            self.lose(check, buffers);
            return Err(lost());
        }
        let api = frame.api as usize;
        // SAFETY: XLA's table lasts as long as the process, and the future was seen.
        unsafe {
            let ending = move |failure| {
                let (api, _buffers) = (&*(api as *const XLA_FFI_Api), buffers);
                self.answer(api, move || match judge(api, &mut check, failure)? {
                    Some(failure) => Ok(failure),
                    None => check.finish(None, true).map(|()| 0),
                })
            };
            spy::when_ended(&*frame.api, seen.future, Box::new(ending));
        }
        Ok(())
    }

    /// Nothing tells us when the handler is done with these.
    fn lose(&self, check: Check, buffers: Buffers) {
        self.is_lost.store(true, Relaxed);
        keep_for_ever((check, buffers));
    }
}

/// Reports the damage of a run that has ended, or else gives the handler's own error, if any.
unsafe fn judge(api: &XLA_FFI_Api, check: &mut Check, failure: usize) -> Result<Option<usize>> {
    match check.find_damage() {
        Err(damage) if failure != 0 => {
            // SAFETY: the error is that table's.
            let own = unsafe { take_message(api, failure as _) };
            Err(Error::new(
                damage.code(),
                format!("{}\nthe handler also failed: {own}", damage.message()),
            ))
        }
        found => found.map(|()| Some(failure).filter(|&failure| failure != 0)),
    }
}

fn lost() -> Error {
    error!(
        Unimplemented,
        "the handler returned a future whose end cannot be seen, and so cannot be checked"
    )
}

/// All of a frame's buffers, arguments first. It owns all that they point to, since a handler that
/// gave a future may read them after XLA's are gone.
struct Buffers {
    all: Vec<XLA_FFI_Buffer>,
    pointers: Vec<*const XLA_FFI_Buffer>,
    _dims: Vec<Vec<i64>>,
}

// SAFETY: we follow none of its pointers.
unsafe impl Send for Buffers {}

impl Buffers {
    /// Also gives those that are not tokens, as operands.
    unsafe fn read(frame: &XLA_FFI_CallFrame) -> Result<(Buffers, Vec<Operand>)> {
        let (mut all, mut all_dims, mut operands) = (Vec::new(), Vec::new(), Vec::new());
        for (list, is_result) in [(&frame.args, false), (&frame.rets, true)] {
            // SAFETY: the list is part of the frame.
            for (index, mut buffer) in unsafe { buffers_in(list) }?.into_iter().enumerate() {
                if buffer.dtype != XLA_FFI_DataType_TOKEN {
                    // SAFETY: so is the buffer.
                    let shape = unsafe { shape_of(&buffer) };
                    let shape =
                        shape.map_err(|cause| cause.context(operand_name(is_result, index)))?;
                    let dims = shape.dims.to_vec();
                    buffer.dims = dims.as_ptr();
                    all_dims.push(dims);
                    operands.push(Operand {
                        index,
                        is_result,
                        shape,
                        address: buffer.data as usize,
                    });
                }
                all.push(buffer);
            }
        }
        Ok((Buffers { all, pointers: Vec::new(), _dims: all_dims }, operands))
    }

    /// Lends the lists to XLA's own frame, so that fields newer than ours reach the handler too.
    /// Each address must have as many bytes as its operand.
    unsafe fn call(
        &mut self,
        handler: XLA_FFI_Handler,
        frame: &mut XLA_FFI_CallFrame,
        addresses: &[usize],
    ) -> Result<(usize, Seen)> {
        let arrays = self.all.iter_mut().filter(|buffer| buffer.dtype != XLA_FFI_DataType_TOKEN);
        arrays.zip(addresses).for_each(|(buffer, &address)| buffer.data = address as _);
        self.pointers = self.all.iter().map(ptr::from_ref).collect();
        let (arguments, results) = self.pointers.split_at(frame.args.size as usize);
        let before = (frame.args.args, frame.rets.args);
        (frame.args.args, frame.rets.args) = (arguments.as_ptr(), results.as_ptr());
        frame.future = ptr::null_mut();
        // SAFETY: the frame is still valid with these lists.
        let called = unsafe { spy::call(handler, frame) };
        (frame.args.args, frame.rets.args) = before;
        called
    }
}
