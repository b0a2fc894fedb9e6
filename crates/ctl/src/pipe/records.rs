//! Cuts a stream of bytes into message bodies.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};

/// The largest message that a broker can be set to take.
const MAX_BODY: u64 = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Split {
    /// As text: without a BOM, line endings or empty lines.
    Lines,
    Null,
    Whole,
}

pub struct Records<R> {
    input: BufReader<R>,
    split: Split,
    record: Vec<u8>,
    is_first: bool,
}

impl<R: Read> Records<R> {
    pub fn new(input: R, split: Split) -> Self {
        let input = BufReader::with_capacity(256 * 1024, input);
        Self { input, split, record: Vec::new(), is_first: true }
    }

    /// Whether [`Self::next`] can answer without reading.
    pub fn is_buffered(&self) -> bool {
        self.input.buffer().contains(if self.split == Split::Null { &0 } else { &b'\n' })
    }

    /// `None` at the end, and `Some(None)` for an empty line.
    pub fn next(&mut self) -> Result<Option<Option<&[u8]>>> {
        self.record.clear();
        let mut input = (&mut self.input).take(MAX_BODY + 1);
        let len = match self.split {
            Split::Lines => input.read_until(b'\n', &mut self.record),
            Split::Null => input.read_until(0, &mut self.record),
            Split::Whole => input.read_to_end(&mut self.record),
        };
        let len = len.context("cannot read standard input")?;
        ensure!(len as u64 <= MAX_BODY, "a message is larger than 512 MiB");
        let (record, is_first) = (&self.record[..], std::mem::take(&mut self.is_first));
        Ok(match self.split {
            Split::Whole => is_first.then_some(Some(record)),
            _ if len == 0 => None,
            Split::Null => Some(Some(record.strip_suffix(b"\0").unwrap_or(record))),
            Split::Lines => {
                let is_utf16 = record.starts_with(b"\xff\xfe") || record.starts_with(b"\xfe\xff");
                ensure!(!(is_first && is_utf16), "the input is UTF-16: convert it to UTF-8");
                let line = if is_first { crate::without_bom(record) } else { record };
                let line = line.strip_suffix(b"\n").unwrap_or(line);
                Some(Some(line.strip_suffix(b"\r").unwrap_or(line)).filter(|line| !line.is_empty()))
            }
        })
    }
}
