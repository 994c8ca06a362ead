//! Reads ahead of a program that takes a file in small pieces, in order.

use super::Volume;
use crate::{BLOCK, Result};

/// It stays in the processor's cache. Reads of a quarter of it gain nothing from another copy.
const MAX_WINDOW: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Ahead {
    file: u64,
    /// Where the last read ended, and how much has been read in order up to there.
    end: u64,
    streak: usize,
    /// Some of the file, and where in it that starts.
    window: (Vec<u8>, u64),
}

impl Ahead {
    /// For a file that is about to change.
    pub(super) fn forget(&mut self, file: u64) {
        if file == self.file {
            self.streak = 0;
            self.window.0.clear();
        }
    }

    fn held(&self, offset: u64, len: usize) -> Option<&[u8]> {
        let (bytes, start) = &self.window;
        bytes.get(usize::try_from(offset.checked_sub(*start)?).ok()?..)?.get(..len)
    }
}

impl Volume {
    /// Reads from a file that has `size` bytes. After a failure `buffer` holds nothing that the host chose.
    pub(crate) fn read(
        &mut self,
        (file, size): (u64, u64),
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<()> {
        let ahead = &mut self.ahead;
        if file != ahead.file {
            ahead.forget(ahead.file);
        }
        let streak = if offset == ahead.end { ahead.streak } else { 0 };
        (ahead.file, ahead.end, ahead.streak) =
            (file, offset + buffer.len() as u64, streak.saturating_add(buffer.len()));

        // The window grows with the streak, so that no more than half of what is read goes to waste.
        if streak > 0
            && buffer.len() <= MAX_WINDOW / 4
            && ahead.held(offset, buffer.len()).is_none()
        {
            let start = offset - offset % BLOCK as u64;
            let end = (ahead.end + streak.min(MAX_WINDOW) as u64 - buffer.len().min(streak) as u64)
                .min(size);
            let mut bytes = std::mem::take(&mut ahead.window.0);
            bytes.resize(((end - start) as usize).next_multiple_of(BLOCK), 0);
            self.read_exactly(file, start, &mut bytes)?;
            self.ahead.window = (bytes, start);
        }
        match self.ahead.held(offset, buffer.len()) {
            Some(bytes) => buffer.copy_from_slice(bytes),
            None => self.read_exactly(file, offset, buffer)?,
        }
        Ok(())
    }
}
