//! A list of records of any length, as an image's trailer and a machine's state have. Internal to
//! Hardtack's crates.
//!
//! Each is its kind, the length of its key in 8 bits and of its value in 16, the key and the value.
//! Kind 0 ends the list. A reader passes over the kinds that it does not know.

/// One record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// What it is. Never zero.
    pub kind: u8,
    /// Up to 255 bytes.
    pub key: &'a [u8],
    /// Up to 65,535 bytes.
    pub value: &'a [u8],
}

impl Record<'_> {
    /// Its encoding, unless it is too long for one.
    pub fn bytes(&self) -> Option<impl Iterator<Item = u8> + Clone> {
        let [low, high] = u16::try_from(self.value.len()).ok()?.to_le_bytes();
        let head = [self.kind, self.key.len().try_into().ok()?, low, high];
        Some(head.into_iter().chain(self.key.iter().chain(self.value).copied()))
    }
}

/// Iterates over the list that starts these bytes.
#[derive(Clone, Copy, Default)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let (&[kind @ 1..=u8::MAX, key_len, low, high], rest) = self.0.split_first_chunk()? else {
            return None;
        };
        let (key, rest) = rest.split_at_checked(key_len.into())?;
        let (value, rest) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        self.0 = rest;
        Some(Record { kind, key, value })
    }
}

/// Adds `record` to a `list` that zeros follow, if there is room.
pub fn append(list: &mut [u8], record: Record) -> Option<()> {
    let mut records = Records(list);
    records.by_ref().count();
    let (end, bytes) = (list.len().checked_sub(records.0.len())?, record.bytes()?);
    let room = list.get_mut(end..)?.get_mut(..bytes.clone().count())?;
    room.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
    Some(())
}
