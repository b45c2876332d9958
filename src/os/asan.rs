//! Tells AddressSanitizer, if the host runs under it, which bytes nobody may touch.

use std::ffi::{CStr, c_void};
use std::ops::Range;

use once_cell::race::OnceBox;

type Mark = unsafe extern "C" fn(start: usize, size: usize);

/// Ranges at whose use AddressSanitizer stops the program, until this is dropped.
#[derive(Default)]
pub struct Poisoned(Vec<Range<usize>>);

impl Poisoned {
    /// # Safety
    /// The ranges are ours, and stay so for as long as the value lives.
    pub unsafe fn new(ranges: impl Iterator<Item = Range<usize>>) -> Poisoned {
        let Some([poison, _]) = marks() else { return Poisoned::default() };
        // SAFETY: as the caller promised.
        Poisoned(ranges.inspect(|range| unsafe { poison(range.start, range.len()) }).collect())
    }
}

impl Drop for Poisoned {
    fn drop(&mut self) {
        for (range, [_, unpoison]) in self.0.iter().filter_map(|range| Some(range).zip(marks())) {
            // SAFETY: the range is still ours.
            unsafe { unpoison(range.start, range.len()) };
        }
    }
}

fn marks() -> Option<[Mark; 2]> {
    static MARKS: OnceBox<Option<[Mark; 2]>> = OnceBox::new();
    // SAFETY: these two have that signature in every version of the sanitizer.
    let find = |name: &CStr| unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        std::mem::transmute::<*mut c_void, Option<Mark>>(address)
    };
    let both =
        || Some([find(c"__asan_poison_memory_region")?, find(c"__asan_unpoison_memory_region")?]);
    *MARKS.get_or_init(|| Box::new(both()))
}
