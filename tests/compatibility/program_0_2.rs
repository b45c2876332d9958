//! What a user of release 0.2 could write, and the results that it gave.

use rawbuf::blocks::{BlockPool, BlockTable};
use rawbuf::peers::Remote;
use rawbuf::shape::ArrayShape;
use rawbuf::{
    Agent, AgentOptions, Batch, Checkpoint, Client, ClientOptions, Code, ElementType, Event,
    FileMode, FileOptions, Medium, MemorySpace, RawBuffer, Result, View, ViewCopy,
};

const MODEL: &[u8] =
    b"\x38\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"U8\",\"shape\":[2,2],\"data_offsets\":[0,4]}} \x01\x02\x03\x04";

#[test]
fn a_saved_model_is_cast_as_it_loads_and_a_block_goes_through_a_pool() -> Result {
    let client = Client::new(&ClientOptions::default())?;
    let (device, mut options) = (client.device(0)?, FileOptions::default());
    let path = std::env::temp_dir().join(format!("rawbuf-0.2-{}", std::process::id()));
    options.mode = FileMode::Create;
    let (file, mut batch) = (Medium::open_file(&path, options)?, Batch::new());
    let raw = RawBuffer::allocate(device.default_memory(), MODEL.len())?;
    raw.write(0, MODEL)?;
    batch.push(raw.at(0), file.at(0), MODEL.len())?;
    file.sync(&[batch.submit(&[])])?.wait()?;

    let checkpoint = Checkpoint::open(&path, false)?;
    std::fs::remove_file(&path).unwrap();
    let shape = ArrayShape::new(ElementType::F32, &[2, 2]);
    let (view, mut copy) = (View::new(&raw, &shape)?, ViewCopy::new(device.default_memory()));
    copy.add(&[checkpoint.get("w").unwrap().view()?], std::slice::from_ref(&view))?;
    let (loaded, _progress) = copy.start(&[]);

    let table = BlockTable::new(&BlockPool::new(device, &[(shape, 0)], 4, None)?, &[(0, view)])?;
    table.restore(&[0], &[3], &[table.offload(&[1], &[3], &[loaded])?])?.wait()?;
    let mut bytes = [0; 16];
    raw.read(0, &mut bytes)?;
    assert_eq!(bytes, *[3f32, 4.0, 3.0, 4.0].map(f32::to_le_bytes).as_flattened());
    Ok(())
}

#[test]
fn an_agent_needs_its_library() {
    let mut options = AgentOptions::default();
    (options.interface, options.library) = ("lo".into(), Some("/absent.so".into()));
    options.timeout = std::time::Duration::from_secs(1);
    assert_eq!(Agent::new(&options).err().map(|it| it.code()), Some(Code::Unavailable));
}

#[allow(dead_code, reason = "it only has to compile")]
fn peers(agent: &Agent, raw: &RawBuffer, space: &MemorySpace, shape: ArrayShape) -> Result {
    let _: Vec<u8> = agent.share(raw)?;
    let card: Vec<u8> = agent.share_arrays(space, &[("w".to_owned(), shape.clone())])?;
    let _: Event = agent.refresh(&card, &[vec![View::new(raw, &shape)?]], &[])?;
    let Remote { memory, arrays, .. } = agent.attach(&card, None)?;
    let _: (Medium, Option<Checkpoint>, ()) = (memory, arrays, agent.close());
    Ok(())
}
