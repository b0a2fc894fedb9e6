//! Checkpoints. Two files hold the same one and are overwritten in turn, so that one is always
//! whole, damage to one costs nothing, and a full disk needs no new file.
//!
//! ```text
//! "LEVERETC" | CRC-32 of the rest u32 | version u8 | serial u64 | length u64 | postcard | zeros
//! ```

use std::io;

use leveret_message::wire::{Field, Reader};
use serde::{Deserialize, Serialize};

use crate::block_buffer::{BLOCK, BlockBuffer};
use crate::disk::Disk;
use crate::files::Position;
use crate::space::Claim;
use crate::{FORMAT_VERSION, QueueImage, RecoveryError, Space};

const SLOTS: [&str; 2] = ["checkpoint.a", "checkpoint.b"];
const MAGIC: &[u8; 8] = b"LEVERETC";
const CHECKED_FROM: usize = 12;
const HEADER_LEN: usize = 29;

/// What a checkpoint says about the log.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct LogMark {
    pub salt: u64,
    /// No log file is ever shorter, unless something cut it.
    pub file_len: u64,
    /// The state holds everything before this, and perhaps some of what follows.
    pub replay_from: Position,
    /// A replay that ends before this has met damage.
    pub synced_to: Position,
    /// The broker stopped here, so it is known what was delivered.
    pub clean: bool,
}

#[derive(Debug, Default, Deserialize)]
pub struct Checkpoint {
    pub mark: LogMark,
    pub topology: Vec<Vec<u8>>,
    pub queues: Vec<QueueImage>,
}

#[derive(Debug, Default)]
pub struct Slots {
    serial: u64,
    /// The slot to overwrite next: the other one is known to be whole and durable.
    next: usize,
}

impl Slots {
    /// Finds the newest whole checkpoint.
    pub fn read(disk: &dyn Disk) -> Result<(Self, Option<Checkpoint>), RecoveryError> {
        let found = [read_slot(disk, SLOTS[0])?, read_slot(disk, SLOTS[1])?];
        let serials = found.each_ref().map(|slot| slot.as_ref().map(|(serial, _)| *serial));
        let newest = usize::from(serials[1] > serials[0]);
        // The newer of two may never have been synced; the older was, before the newer began.
        let next = serials.iter().position(Option::is_none).unwrap_or(newest);
        if serials[newest].is_some() && serials[next].is_none() {
            tracing::warn!("{} is torn or damaged; using {}", SLOTS[next], SLOTS[newest]);
        }
        let slots = Self { serial: serials[newest].unwrap_or(0), next };
        Ok((slots, found.into_iter().nth(newest).flatten().map(|(_, checkpoint)| checkpoint)))
    }

    /// Stores a checkpoint in both slots, and returns its length.
    pub fn write(
        &mut self,
        disk: &dyn Disk,
        space: &Space,
        mark: LogMark,
        topology: &[Vec<u8>],
        queues: &[QueueImage],
    ) -> io::Result<usize> {
        let body = postcard::to_stdvec(&(mark, topology, queues)).map_err(io::Error::other)?;
        for _ in SLOTS {
            self.serial += 1;
            let bytes = encode(self.serial, &body);
            let mut file = space.with_room(Claim::All, || {
                let mut file = disk.create(SLOTS[self.next])?;
                file.write_at(&bytes, 0).map(|()| file)
            })?;
            file.sync()?;
            self.next = 1 - self.next;
        }
        Ok(body.len())
    }
}

fn encode(serial: u64, body: &[u8]) -> BlockBuffer {
    let mut buffer = BlockBuffer::default();
    let padded_len = (HEADER_LEN + body.len()).next_multiple_of(BLOCK);
    let out = buffer.room_for(padded_len);
    out.extend_from_slice(MAGIC);
    out.extend_from_slice(&[0, 0, 0, 0, FORMAT_VERSION]);
    serial.write(out);
    (body.len() as u64).write(out);
    out.extend_from_slice(body);
    let checksum = crc32fast::hash(&buffer[CHECKED_FROM..]);
    buffer[MAGIC.len()..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
    buffer.resize(padded_len);
    buffer
}

fn read_slot(disk: &dyn Disk, name: &str) -> Result<Option<(u64, Checkpoint)>, RecoveryError> {
    let mut file = match disk.open(name) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let mut bytes = BlockBuffer::default();
    bytes.resize((file.size()? as usize).next_multiple_of(BLOCK));
    let read = file
        .read_at(&mut bytes, 0)
        .inspect_err(|error| tracing::warn!("cannot read {name}: {error}"));
    let Some((version, serial, body)) = read.ok().and_then(|_| decode(&bytes)) else {
        return Ok(None);
    };
    if version != FORMAT_VERSION {
        return Err(RecoveryError::UnknownVersion(version));
    }
    Ok(Some((serial, postcard::from_bytes(body).map_err(io::Error::other)?)))
}

fn decode(bytes: &[u8]) -> Option<(u8, u64, &[u8])> {
    let mut reader = Reader(bytes.strip_prefix(MAGIC)?);
    let checksum: u32 = reader.read().ok()?;
    let (version, serial) = (reader.read().ok()?, reader.read().ok()?);
    let len: u64 = reader.read().ok()?;
    let body = reader.take(usize::try_from(len).ok()?).ok()?;
    let intact = crc32fast::hash(&bytes[CHECKED_FROM..HEADER_LEN + body.len()]) == checksum;
    intact.then_some((version, serial, body))
}
