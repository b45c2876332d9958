//! What a user of release 0.1 could write, and the results that it gave.

use std::sync::mpsc;
use std::time::Duration;

use rawbuf::{Buffer, Client, ClientOptions, Code, Literal, Promise, RawBuffer, Result, Shape};

fn two_devices() -> Result<Client> {
    let mut options = ClientOptions::default();
    options.device_count = 2;
    Client::new(&options)
}

#[test]
fn an_alias_changes_its_buffer_and_outlives_it() -> Result {
    let client = two_devices()?;
    let rows = Literal::new("u8[2,3]".parse()?, vec![vec![1, 2, 3, 4, 5, 6]])?;
    let columns: Shape = "u8[2,3]{0,1}".parse()?;
    let matrix = Buffer::upload(client.device(0)?.default_memory(), &columns, rows)?;

    let alias = matrix.raw_alias(&[])?;
    alias.write_async(2, vec![20, 50], &[matrix.ready_event()])?.wait()?;
    assert_eq!(matrix.download()?.arrays(), [[1, 20, 3, 4, 50, 6]]);
    drop(matrix);

    let elsewhere = RawBuffer::allocate(client.device(1)?.default_memory(), 4)?;
    alias.copy_range(2, &elsewhere, 0, 4, &[])?.wait()?;
    let mut bytes = [0; 4];
    elsewhere.read(0, &mut bytes)?;
    assert_eq!(bytes, [20, 50, 3, 6]);
    assert_eq!(elsewhere.read(1, &mut bytes).unwrap_err().code(), Code::InvalidArgument);
    Ok(())
}

#[test]
fn work_takes_the_error_of_a_dropped_promise_and_moves_nothing() -> Result {
    let client = two_devices()?;
    let raw = RawBuffer::allocate(client.device(0)?.default_memory(), 2)?;
    raw.write_async(0, vec![1, 2], &[])?.wait()?;

    let promise = Promise::new();
    let written = raw.write_async(0, vec![8, 9], &[promise.event()])?;
    let (sender, outcome) = mpsc::channel();
    written.on_done(move |result| sender.send(result).unwrap())?;
    drop(promise);
    let result = outcome.recv_timeout(Duration::from_secs(30)).unwrap();
    assert_eq!(result.unwrap_err().code(), Code::Cancelled);

    let mut bytes = [0; 2];
    raw.read(0, &mut bytes)?;
    assert_eq!(bytes, [1, 2]);
    Ok(())
}
