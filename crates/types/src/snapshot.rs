//! State as plain data, which one host saves and the next restores. Internal to Hardtack's crates.
//!
//! One method does both, so the two cannot disagree. Numbers are little-endian and as wide as their
//! types, and fields follow each other with no names or padding. So any change to what a type visits
//! changes a stored format: see `hardtack_manifest::handover`.

use core::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};
use core::num::NonZeroU64;
use core::time::Duration;

use crate::{GuestPhysAddr, Instant, Vector, low32, to_usize};

/// A value that can be saved and restored in place.
pub trait Snapshot {
    /// Shows `archive` each part in turn. After a restore that has failed, the value is good for nothing
    /// but a reset.
    fn visit(&mut self, archive: &mut Archive);
}

enum Rest<'a> {
    Room(&'a mut [u8]),
    Record(&'a [u8]),
}

/// A record that is being written or read. Its first failure sticks, so visitors need check nothing.
pub struct Archive<'a> {
    rest: Rest<'a>,
    is_sound: bool,
}

/// Saves what `visit` shows into the start of `room`, and returns its length.
pub fn save(room: &mut [u8], visit: &mut dyn FnMut(&mut Archive)) -> Option<usize> {
    let len = room.len();
    let archive = &mut Archive { rest: Rest::Room(room), is_sound: true };
    visit(archive);
    len.checked_sub(archive.left()).filter(|_| archive.is_sound)
}

/// Restores what `visit` shows. Returns whether `record` was just that.
#[must_use]
pub fn restore(record: &[u8], visit: &mut dyn FnMut(&mut Archive)) -> bool {
    let archive = &mut Archive { rest: Rest::Record(record), is_sound: true };
    visit(archive);
    archive.is_sound && archive.left() == 0
}

/// The contents of each of the [frames](Archive::frame) that `record` is made of.
pub fn frames(mut record: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    core::iter::from_fn(move || split_frame(&mut record))
}

fn split_frame<'a>(record: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u32::from_le_bytes(record.split_off(..4)?.try_into().ok()?);
    record.split_off(..to_usize(len.into()))
}

impl Archive<'_> {
    fn left(&self) -> usize {
        match &self.rest {
            Rest::Room(room) => room.len(),
            Rest::Record(record) => record.len(),
        }
    }

    /// Whether this is a restore that has not failed.
    pub fn is_restoring(&self) -> bool {
        self.is_sound && matches!(self.rest, Rest::Record(_))
    }

    /// Whether nothing has failed.
    pub fn is_sound(&self) -> bool {
        self.is_sound
    }

    /// Fails unless `holds`. Returns whether nothing has failed.
    pub fn require(&mut self, holds: bool) -> bool {
        self.is_sound &= holds;
        self.is_sound
    }

    /// Visits bytes whose number both sides know.
    #[inline(never)]
    pub fn bytes(&mut self, bytes: &mut [u8]) {
        let copied = match &mut self.rest {
            _ if !self.is_sound => None,
            Rest::Room(room) => {
                room.split_off_mut(..bytes.len()).map(|to| to.copy_from_slice(bytes))
            }
            Rest::Record(record) => {
                record.split_off(..bytes.len()).map(|from| bytes.copy_from_slice(from))
            }
        };
        self.is_sound = copied.is_some();
    }

    /// Returns `value` when saving, and the saved one when restoring.
    pub fn pass<T: Snapshot>(&mut self, mut value: T) -> T {
        value.visit(self);
        value
    }

    /// Fails a restore unless the saved value is `value` too.
    pub fn expect<T: Snapshot + Copy + PartialEq>(&mut self, value: T) {
        let saved = self.pass(value);
        self.require(saved == value);
    }

    /// Visits `value` as its index among `all`.
    pub fn one_of<T: Copy + PartialEq>(&mut self, value: &mut T, all: &[T]) {
        let index = (0..u8::MAX).zip(all).find(|(_, it)| *it == value).map_or(u8::MAX, |it| it.0);
        let found = all.get(usize::from(self.pass(index)));
        self.require(found.map(|found| *value = *found).is_some());
    }

    /// Visits a flag, and then any value. A restored one starts as `blank`.
    pub fn option<T: Snapshot>(&mut self, value: &mut Option<T>, blank: impl FnOnce() -> T) {
        if self.pass(value.is_some()) {
            value.get_or_insert_with(blank).visit(self);
        } else {
            *value = None;
        }
    }

    /// Visits a length in 32 bits, and then what `visit` shows, so that a reader can pass over that.
    /// Returns whether that has succeeded. If not, the rest goes on, and a saved frame is empty.
    pub fn frame(&mut self, visit: &mut dyn FnMut(&mut Archive)) -> bool {
        let outcome = match &mut self.rest {
            _ if !self.is_sound => None,
            Rest::Record(record) => split_frame(record).map(|frame| restore(frame, visit)),
            Rest::Room(room) => room.split_off_mut(..4).map(|head| {
                let len = save(room, visit);
                head.copy_from_slice(&low32(len.unwrap_or(0) as u64).to_le_bytes());
                len.and_then(|len| room.split_off_mut(..len)).is_some()
            }),
        };
        self.is_sound = outcome.is_some();
        outcome == Some(true)
    }
}

/// Implements [`Snapshot`] by a struct's fields. Those after a semicolon are not saved, and naming them
/// makes a new field a compile error until someone has decided which it is.
#[doc(hidden)]
#[macro_export]
macro_rules! snapshot {
    ($([$($generics:tt)*])? $name:ident $(<$argument:tt>)? { $($saved:ident),* $(; $($other:ident),+)? }) => {
        impl $(<$($generics)*>)? $crate::snapshot::Snapshot for $name $(<$argument>)? {
            fn visit(&mut self, archive: &mut $crate::snapshot::Archive) {
                let Self { $($saved,)* $($($other: _),+)? } = self;
                $($crate::snapshot::Snapshot::visit($saved, archive);)*
            }
        }
    };
}

macro_rules! integers {
    ($($integer:ty),+) => {
        $(impl Snapshot for $integer {
            #[inline(never)]
            fn visit(&mut self, archive: &mut Archive) {
                let mut bytes = self.to_le_bytes();
                archive.bytes(&mut bytes);
                *self = Self::from_le_bytes(bytes);
            }
        })+
    };
}

integers!(u8, u16, u32, u64, usize, u128, i128);

/// Types that are saved as another.
macro_rules! conversions {
    ($($type:ty: $to:expr, $from:expr;)+) => {
        $(impl Snapshot for $type {
            fn visit(&mut self, archive: &mut Archive) {
                let saved = archive.pass(Some(*self).map($to).unwrap_or_default());
                let restored = Some(saved).and_then($from);
                archive.require(restored.map(|value| *self = value).is_some());
            }
        })+
    };
}

conversions! {
    bool: u8::from, |byte| (byte < 2).then_some(byte == 1);
    NonZeroU64: Self::get, Self::new;
    Vector: |it| it.0, |byte| Some(Self(byte));
    GuestPhysAddr: |it| it.0, |at| Some(Self(at));
    Instant: Self::as_nanos, |nanos| Some(Self::from_nanos(nanos));
    Duration: |it| Instant::ZERO.after(it), |at| Some(at.since(Instant::ZERO));
    Ipv4Addr: Self::to_bits, |bits| Some(Self::from_bits(bits));
    Ipv6Addr: Self::to_bits, |bits| Some(Self::from_bits(bits));
    SocketAddrV4: |it| (it.ip().to_bits(), it.port()), |(ip, port)| Some(Self::new(ip.into(), port));
}

impl<A: Snapshot, B: Snapshot> Snapshot for (A, B) {
    fn visit(&mut self, archive: &mut Archive) {
        self.0.visit(archive);
        self.1.visit(archive);
    }
}

impl<T: Snapshot + Default> Snapshot for Option<T> {
    fn visit(&mut self, archive: &mut Archive) {
        archive.option(self, T::default);
    }
}

impl<T: Snapshot> Snapshot for [T] {
    fn visit(&mut self, archive: &mut Archive) {
        self.iter_mut().for_each(|item| item.visit(archive));
    }
}

impl<T: Snapshot, const N: usize> Snapshot for [T; N] {
    fn visit(&mut self, archive: &mut Archive) {
        self.as_mut_slice().visit(archive);
    }
}

impl<T: Snapshot + Clone + Default, const N: usize> Snapshot for heapless::Vec<T, N> {
    fn visit(&mut self, archive: &mut Archive) {
        let len = archive.pass(self.len());
        archive.require(self.resize_default(len).is_ok());
        self.as_mut_slice().visit(archive);
    }
}

impl<const N: usize> Snapshot for heapless::Deque<u8, N> {
    fn visit(&mut self, archive: &mut Archive) {
        let bytes = archive.pass(self.iter().copied().collect::<heapless::Vec<u8, N>>());
        self.clear();
        self.extend(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_little_endian_and_unpadded() {
        let (room, mut value) = (&mut [0; 16], (Some(0x0102u16), (true, [Vector(9); 2])));
        assert_eq!(save(room, &mut |archive| value.visit(archive)), Some(6));
        assert_eq!(room[..6], [1, 2, 1, 1, 9, 9]);

        let mut back = (None, (false, [Vector(0); 2]));
        assert!(restore(&room[..6], &mut |archive| back.visit(archive)));
        assert_eq!(back, value);
        for other in [&room[..5], &room[..7], &[1, 2, 1, 2, 9, 9]] {
            assert!(!restore(other, &mut |archive| back.visit(archive)));
        }
        assert_eq!(save(&mut room[..5], &mut |archive| value.visit(archive)), None);
    }

    #[test]
    fn a_frame_fails_alone() {
        let room = &mut [0; 16];
        let len = save(room, &mut |archive| {
            assert!(archive.frame(&mut |it| it.expect(7u8)));
            assert!(!archive.frame(&mut |it| it.expect(0u64)));
            archive.expect(8u8);
        });
        let record = &room[..len.unwrap()];
        assert_eq!(record, [1, 0, 0, 0, 7, 0, 0, 0, 0, 8]);
        assert!(frames(record).eq([&[7][..], &[]]));
        assert!(restore(record, &mut |archive| {
            assert!(!archive.frame(&mut |it| it.expect(6u8)));
            assert!(archive.frame(&mut |_| ()));
            archive.expect(8u8);
        }));
    }
}
