//! Slots of the copy-to-device stream, which is the writing end of a receive.

use super::events::EventHandle;
use super::handle::{Handle, handle};
use super::slot::{destructor, getters};
use crate::abi::fence::{UserData, need};
use crate::error::Result;
use crate::event::{Event, callbacks};
use crate::sys::pjrt::*;
use crate::transfer::ChunkWriter;

pub struct StreamHandle(pub ChunkWriter);

handle!(StreamHandle => PJRT_CopyToDeviceStream);

destructor! { destroy: PJRT_CopyToDeviceStream_Destroy { stream: StreamHandle } }

/// The chunk is ours on every path. As upstream says, one that does not fit fails the event.
pub unsafe fn add_chunk(args: &mut PJRT_CopyToDeviceStream_AddChunk) -> Result {
    // SAFETY: the chunk is the caller's.
    let chunk = *need(unsafe { args.chunk.as_ref() }, "chunk")?;
    // SAFETY: the stream is the caller's, and the data stays until its deleter runs.
    let copied = unsafe {
        StreamHandle::borrow(args.stream, "stream").map(|stream| {
            stream.0.add_chunk(chunk.data.cast(), chunk.size).unwrap_or_else(Event::failed)
        })
    };
    if let Some(deleter) = chunk.deleter {
        let (data, user_arg) = (UserData::new(chunk.data), UserData::new(chunk.deleter_arg));
        let unused = copied.clone().unwrap_or(Event::ready());
        // SAFETY: the caller gave the three together.
        let delete = move || unsafe { deleter(data.get(), user_arg.get()) };
        unused.then(move |_| callbacks::release(delete));
    }
    args.transfer_complete = EventHandle::export(copied?);
    Ok(())
}

getters! {
    stream: StreamHandle;
    total: PJRT_CopyToDeviceStream_TotalBytes.total_bytes = stream.0.total_bytes() as i64;
    current: PJRT_CopyToDeviceStream_CurrentBytes.current_bytes = stream.0.current_bytes() as i64;
    granule: PJRT_CopyToDeviceStream_GranuleSize.granule_size_in_bytes = 1;
}
