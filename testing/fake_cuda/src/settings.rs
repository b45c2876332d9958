//! The settings, which come from the environment.

use std::str::FromStr;

use crate::failure::die;

/// When queued work runs.
#[derive(Default)]
pub enum Schedule {
    Eager,
    #[default]
    Late,
    Random(fastrand::Rng),
}

impl FromStr for Schedule {
    type Err = ();

    fn from_str(text: &str) -> Result<Schedule, ()> {
        match text {
            "eager" => Ok(Schedule::Eager),
            "late" => Ok(Schedule::Late),
            _ => {
                let seed = text.strip_prefix("random:").and_then(|seed| seed.parse().ok());
                seed.map(|seed| Schedule::Random(fastrand::Rng::with_seed(seed))).ok_or(())
            }
        }
    }
}

#[derive(Default)]
pub struct Settings {
    pub schedule: Schedule,
    pub devices: usize,
    pub memory: usize,
    pub pinned_memory: usize,
    pub peer: bool,
    pub jit: bool,
    pub version: i32,
    pub free_blocks: bool,
    pub load_blocks: bool,
    pub pageable_blocks: bool,
    pub early_exit: bool,
}

impl Settings {
    pub fn from_environment() -> Settings {
        Settings {
            schedule: read("SCHEDULE", Schedule::Late),
            devices: read::<u8>("DEVICES", 2).into(),
            memory: read("MEMORY", 16 << 30),
            pinned_memory: read("PINNED_MEMORY", 16 << 30),
            peer: switch("PEER", true),
            jit: switch("JIT", true),
            version: read("VERSION", 13_000),
            free_blocks: switch("FREE_BLOCKS", false),
            load_blocks: switch("LOAD_BLOCKS", false),
            pageable_blocks: switch("PAGEABLE_BLOCKS", false),
            early_exit: switch("EARLY_EXIT", false),
        }
    }
}

fn read<T: FromStr>(name: &str, default: T) -> T {
    match std::env::var(format!("FAKE_CUDA_{name}")).unwrap_or_default().trim() {
        "" => default,
        text => text.parse().unwrap_or_else(|_| refuse(name, text)),
    }
}

fn switch(name: &str, default: bool) -> bool {
    match read(name, u8::from(default)) {
        0 => false,
        1 => true,
        other => refuse(name, &other.to_string()),
    }
}

fn refuse(name: &str, text: &str) -> ! {
    die(&format!("FAKE_CUDA_{name} cannot be {text:?}"))
}
