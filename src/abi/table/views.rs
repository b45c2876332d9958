//! Slots that plan and run copies between sharded views.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::sync::{Arc, Weak};

use super::convert::*;
use super::header::*;
use crate::abi::{fence, xla_ffi};
use crate::backend::{BackendKind, Place};
use crate::error::{Result, ensure};
use crate::event::{Event, Promise};
use crate::interop::default_client;
use crate::interop::xla_handler::{self, Results};
use crate::memory::{Access, End, MemoryKind, MemorySpace, RawBuffer};
use crate::os::lists;
use crate::transfer::{Form, Planner, View, ViewCopy};

/// Copies each array from its views in `src` to all its views in `dst`, and casts it if their
/// element types differ. Every element of a destination must be in some source. Sources with
/// the same origin and dimensions are replicas, and only one of them is read. Other sources may
/// not overlap. Everything is checked before a byte moves. The caller owns `event`.
pub unsafe extern "C" fn copy_views(
    src: *const rawbuf_view,
    src_count: usize,
    dst: *const rawbuf_view,
    dst_count: usize,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let (plan, places) = plan([(src, src_count), (dst, dst_count)], |_| None)?;
            Ok(bind(&plan, &places, &mut BTreeMap::new())?.start(after).0)
        })
    }
}

/// Like `copy_views`, and also gives a handle with which to watch or cancel the copy. The
/// caller owns `copy` and `event`.
///
/// With a `results` space that is not NULL, the copy writes into buffers that XLA provides. The
/// views in `dst` then have no `raw`, `data` or `medium`. The copy waits for the next custom
/// call of `results_handler` that passes `ticket`, a number of the caller's choice, and takes
/// that call's results, in order, as its destinations. They must be in the space `results`.
pub unsafe extern "C" fn view_copy_start(
    src: *const rawbuf_view,
    src_count: usize,
    dst: *const rawbuf_view,
    dst_count: usize,
    results: Option<&rawbuf_memory_space>,
    ticket: u64,
    copy: Option<&mut *mut rawbuf_view_copy>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let copy = arg!(copy);
            let (plan, mut places) = plan([(src, src_count), (dst, dst_count)], |_| results)?;
            results.inspect(|_| places[src_count..].fill(ticket as usize));
            // A copy with no destination waits for its call too.
            let calls = results.map(|it| (ticket, Results::new(&it.get(), true)));
            run(&plan, &places, BTreeMap::from_iter(calls), copy, after)
        })
    }
}

/// Plans a `copy_views` once, for `plan_start` to run many times with different memory. The
/// plan keeps each view's shape, origin, strides and offset, and which of `raw`, `medium` and
/// `data` it uses, but not the memory itself. The caller owns `plan`.
///
/// `results` is NULL, or has an entry for each destination. An entry is NULL for an ordinary
/// destination. For one that will be a result of a custom call of `results_handler`, it is that
/// result's memory space.
pub unsafe extern "C" fn plan_create(
    src: *const rawbuf_view,
    src_count: usize,
    dst: *const rawbuf_view,
    dst_count: usize,
    results: *const *const rawbuf_memory_space,
    plan: Option<&mut *mut rawbuf_plan>,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    give(plan, "plan", || unsafe {
        let space_of = |index| (!results.is_null()).then(|| results.add(index).read().as_ref())?;
        Ok(self::plan([(src, src_count), (dst, dst_count)], space_of)?.0)
    })
}

/// Runs a plan, as `view_copy_start` would. `places` gives the memory for this run: one entry
/// for each source view, and then one for each destination view. An entry is the view's `raw`,
/// `medium` or `data` pointer, cast to `size_t`. The caller owns `copy` and `event`.
///
/// For a destination that is the result of a custom call, the entry is that call's ticket.
/// Destinations with the same ticket take the call's results in order. Unlike with
/// `view_copy_start`, the custom call returns without waiting for the copy. So `after` must not
/// settle until the results are ready, and the caller must keep them alive until the copy ends.
pub unsafe extern "C" fn plan_start(
    plan: Option<&rawbuf_plan>,
    places: *const usize,
    count: usize,
    copy: Option<&mut *mut rawbuf_view_copy>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let (plan, places) = (arg!(plan), fence::slice(places, count, "places")?);
            run(plan, places, BTreeMap::new(), arg!(copy), after)
        })
    }
}

/// How many destination bytes have been written so far. The count may lag behind the event.
pub extern "C" fn view_copy_bytes_done(copy: Option<&rawbuf_view_copy>) -> i64 {
    copy.map_or(0, |copy| copy.progress.done() as i64)
}

/// How many destination bytes the copy writes in all.
pub extern "C" fn view_copy_bytes_total(copy: Option<&rawbuf_view_copy>) -> i64 {
    copy.map_or(0, |copy| copy.progress.total() as i64)
}

impl Drop for rawbuf_view_copy {
    fn drop(&mut self) {
        self.progress.cancel();
        if !self.copied.is_done() {
            self.carriers.iter().filter_map(Weak::upgrade).for_each(|it| it.hurry());
        }
        self.keys.iter().for_each(|&key| xla_handler::withdraw(key, Some(&self.copied)));
    }
}

pub unsafe extern "C" fn handler(
    platform: *const c_char,
    handler: Option<&mut *mut c_void>,
) -> *mut rawbuf_error {
    answer(handler, "handler", || {
        // SAFETY: it is null or a C string.
        let name = need(unsafe { fence::text(platform) }?, "platform")?;
        Ok(xla_ffi::own_handler(BackendKind::from_name(&name)?) as _)
    })
}

/// Plans the copy from one list of views to another, and gives the place that each view names.
///
/// # Safety
/// The views follow the header's rules.
unsafe fn plan<'a>(
    [src, dst]: [(*const rawbuf_view, usize); 2],
    result_space: impl Fn(usize) -> Option<&'a rawbuf_memory_space>,
) -> Result<(rawbuf_plan, Vec<usize>)> {
    // SAFETY: as the caller promised.
    let (src, dst) =
        unsafe { (fence::slice(src.0, src.1, "src")?, fence::slice(dst.0, dst.1, "dst")?) };
    let is_sorted = |views: &[rawbuf_view]| views.is_sorted_by_key(|view| view.array);
    ensure!(
        is_sorted(src) && is_sorted(dst),
        InvalidArgument,
        "the views are not in order of array"
    );
    let mut named = lists::collect((0..src.len() + dst.len()).map(|_| Ok((Naming::Address, 0))))?;
    let (mut planner, mut arrays, mut first_dst) = (Planner::default(), Vec::new(), src.len());
    for targets in dst.chunk_by(|a, b| a.array == b.array) {
        let array = targets[0].array;
        let sources =
            src.partition_point(|it| it.array < array)..src.partition_point(|it| it.array <= array);
        let views = sources.clone().zip(&src[sources.clone()]).chain((first_dst..).zip(targets));
        let forms = lists::collect(views.map(|(index, view)| {
            let space =
                index.checked_sub(src.len()).and_then(&result_space).map(|it| (*it.get()).clone());
            // SAFETY: as the caller promised.
            let (form, naming, place) = unsafe { describe(view, space) }?;
            named[index] = (naming, place);
            Ok(Arc::new(form))
        }));
        let planned = forms.and_then(|forms| planner.plan(forms, sources.len()));
        let planned = planned.map_err(|cause| cause.context(format_args!("array {array}")))?;
        lists::push(&mut arrays, (array, planned, [sources.start, first_dst]))?;
        first_dst += targets.len();
    }
    let (namings, places) = named.into_iter().unzip();
    Ok((rawbuf_plan { arrays, namings }, places))
}

/// Starts a plan, and gives its handle to `out`.
///
/// # Safety
/// As for [`bind`].
unsafe fn run(
    plan: &rawbuf_plan,
    places: &[usize],
    mut calls: BTreeMap<u64, Results>,
    out: &mut *mut rawbuf_view_copy,
    after: &[Event],
) -> Result<Event> {
    // SAFETY: as the caller promised.
    let copy = unsafe { bind(plan, places, &mut calls) }?;
    let carriers = copy.media().map(|it| Arc::downgrade(it.carrier())).collect();
    // Nothing runs until every key is known to be free.
    let published = (!calls.is_empty()).then(Promise::internal);
    let waits = &[after, &Vec::from_iter(published.iter().map(Promise::event))].concat();
    // SAFETY: the caller orders the work on these bytes.
    let (copied, progress) = unsafe { copy.start(waits) };
    let keys = calls.keys().copied().collect();
    let handle = rawbuf_view_copy { copied: copied.clone(), progress, keys, carriers };
    calls.into_iter().try_for_each(|(key, results)| results.publish(key, &copied))?;
    published.into_iter().for_each(|it| it.set(Ok(())));
    *out = boxed(handle);
    Ok(copied)
}

/// Gives each array of a plan its memory. Results that are still to come go into `calls`, by key.
///
/// # Safety
/// Each place is what the plan says, and follows the header's rules for that field of a view.
unsafe fn bind(
    plan: &rawbuf_plan,
    places: &[usize],
    calls: &mut BTreeMap<u64, Results>,
) -> Result<ViewCopy> {
    let (given, wanted, host) = (places.len(), plan.namings.len(), host_space()?);
    ensure!(given == wanted, InvalidArgument, "the plan has {wanted} views, not {given}");
    let mut copy = ViewCopy::new(&host);
    for (array, planned, [src, dst]) in &plan.arrays {
        let indices = (*src..src + planned.sources).chain(*dst..);
        let views = lists::collect(planned.forms.iter().zip(indices).map(|(form, index)| {
            let (naming, place) = (&plan.namings[index], places[index]);
            let Naming::Key(space) = naming else {
                // SAFETY: as the caller promised.
                return unsafe { view_at(form.clone(), naming, place, &host) };
            };
            let call = calls.entry(place as u64).or_insert_with(|| Results::new(space, false));
            Ok(View { end: End::Memory(call.next(form.span.end)?), form: form.clone() })
        }));
        let added = views.and_then(|views| copy.add_planned(planned.clone(), views));
        added.map_err(|cause| cause.context(format_args!("array {array}")))?;
    }
    Ok(copy)
}

/// Where views at host addresses are.
pub fn host_space() -> Result<MemorySpace> {
    Ok(default_client(BackendKind::Cpu)?.devices()[0]
        .memory_space(MemoryKind::UnpinnedHost)
        .clone())
}

/// # Safety
/// The view follows the header's rules.
pub unsafe fn view(given: &rawbuf_view, host: &MemorySpace) -> Result<View> {
    // SAFETY: as the caller promised.
    unsafe {
        let (form, naming, place) = describe(given, None)?;
        view_at(form.into(), &naming, place, host)
    }
}

/// A view's form, and how it names its memory. With a space, it is a result there.
///
/// # Safety
/// The view follows the header's rules.
unsafe fn describe(
    given: &rawbuf_view,
    result: Option<MemorySpace>,
) -> Result<(Form, Naming, usize)> {
    // SAFETY: as the caller promised.
    let (shape, raw) =
        unsafe { (need(given.shape.as_ref(), "views[i].shape")?, given.raw.as_ref()) };
    let shape = shape.shape.expect_array()?;
    // SAFETY: likewise.
    let list = |items: *const i64, name| unsafe {
        (!items.is_null()).then(|| fence::dims(items, shape.rank(), name)).transpose()
    };
    let (origin, strides) =
        (list(given.origin, "origin")?, list(given.byte_strides, "byte_strides")?);
    let places = [given.raw as usize, given.data as usize, given.medium as usize];
    ensure!(
        places.iter().filter(|&&it| it != 0).count() + usize::from(result.is_some()) <= 1,
        InvalidArgument,
        "a view is in a raw buffer, at a host address, in a medium or a result, but not several"
    );
    let place = result.as_ref().or(raw.map(|it| it.0.space())).map_or(Place::Host, |it| it.place());
    ensure!(
        strides.is_none() || result.is_none(),
        InvalidArgument,
        "a view with strides needs memory that exists"
    );
    let form = match strides {
        _ if !given.medium.is_null() => {
            Form::in_medium(shape, unsigned(given.medium_offset, "medium_offset")?, strides)
        }
        Some(strides) => Form::strided(shape, strides, place),
        None => Form::laid_out(shape, place),
    }?;
    let naming = match result {
        Some(space) => Naming::Key(space),
        None if form.is_strided_on_device() => {
            Naming::Raw(unsigned(given.medium_offset, "medium_offset")?)
        }
        None if raw.is_some() => Naming::Raw(0),
        None if given.medium.is_null() => Naming::Address,
        None => Naming::Medium,
    };
    let form = if let Some(origin) = origin { form.at(origin)? } else { form };
    Ok((form, naming, places.iter().sum()))
}

/// # Safety
/// `place` is a live handle of that kind, or an address whose elements outlive the view.
unsafe fn view_at(
    form: Arc<Form>,
    naming: &Naming,
    place: usize,
    host: &MemorySpace,
) -> Result<View> {
    // SAFETY: as the caller promised. Only a destination is written.
    let end = unsafe {
        match naming {
            Naming::Medium => {
                End::Medium(need((place as *const rawbuf_medium).as_ref(), "medium")?.0.clone())
            }
            Naming::Raw(offset) => {
                let raw = &need((place as *const rawbuf_raw).as_ref(), "raw")?.0;
                return View::in_memory(raw, offset.wrapping_sub(form.first), form);
            }
            _ => {
                let start = place.saturating_sub(form.first) as *mut u8;
                End::Memory(RawBuffer::constant(host, start, form.span.end, Access::ReadWrite)?)
            }
        }
    };
    Ok(View { end, form })
}
