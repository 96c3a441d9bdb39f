//! The SMBIOS strings that only the machine can give a guest: its secrets, and its own variables.
//!
//! The builder leaves a structure of OEM strings for them (DSP0134, 7.12). Its length is fixed, so its
//! first string is padding.

use hardtack_manifest::state::State;
use hardtack_manifest::trailer::kind;
use hardtack_mmu::{Arena, OutOfMemory};
use hardtack_types::GuestPhysAddr;

use crate::guest::GuestSpec;
use crate::plan::BootPlan;
use crate::this_machine::ThisMachine;

/// The structure's count of strings, and the strings.
struct Strings<'a> {
    count: &'a mut u8,
    bytes: &'a mut [u8],
    len: usize,
}

impl<'a> Strings<'a> {
    fn new(room: &'a mut [u8]) -> Option<Self> {
        let (count, bytes) = room.split_first_mut()?;
        *count = 1;
        Some(Self { count, bytes, len: 0 })
    }

    /// Adds `start`, and then what `end` writes.
    fn add(
        &mut self,
        start: &[u8],
        end: &dyn Fn(&mut [u8]) -> Result<usize, &'static str>,
    ) -> Result<(), &'static str> {
        // The string's zero, and the padding's one character and zero, must fit after it.
        let room = self.bytes.get_mut(self.len..).and_then(|rest| rest.split_last_chunk_mut::<3>());
        let room = room.and_then(|(room, _)| room.split_at_mut_checked(start.len()));
        let (head, rest) = room.ok_or("the guest's secrets are too long together: shorten one")?;
        head.copy_from_slice(start);
        self.len = self.len.saturating_add(start.len()).saturating_add(end(rest)?);
        self.bytes.iter_mut().skip(self.len).take(1).for_each(|end| *end = 0);
        (self.len, *self.count) = (self.len.saturating_add(1), self.count.saturating_add(1));
        Ok(())
    }

    fn finish(self) {
        if let Some([padding @ .., end]) = self.bytes.get_mut(self.len..) {
            padding.fill(b'-');
            *end = 0;
            self.bytes.rotate_left(self.len);
        }
    }
}

/// Gives guest `index` its strings, which go in its own `arena`, or says what it lacks.
#[cfg_attr(not(feature = "secrets"), expect(unused_variables))]
pub(crate) fn provide(
    plan: &BootPlan,
    (machine, state): (ThisMachine, Option<&State>),
    index: u8,
    spec: &mut GuestSpec,
    arena: &mut Arena,
) -> Result<(), OutOfMemory> {
    let mut records = plan.records;
    let place = records.find(|it| it.kind == kind::STRINGS && it.key == [index]);
    let Some((&[at, len], _)) = place.and_then(|it| it.value.as_chunks().0.split_first_chunk())
    else {
        return Ok(());
    };
    let [at, len] = [at, len].map(u32::from_le_bytes);
    let room = arena.pages(len.into())?.get_mut(..len as usize).unwrap_or_default();
    let Some(mut strings) = Strings::new(room) else { return Ok(()) };
    #[cfg(feature = "secrets")]
    for record in plan.records.filter(|it| it.kind == kind::SECRET) {
        use hardtack_manifest::trailer::secret::OPTIONAL;
        let [guest, flags, ref name @ ..] = *record.key else { continue };
        let write = |into: &mut [u8]| crate::secrets::write(state, name, flags, into);
        if guest == index
            && let Err(why) = strings.add(record.value, &write)
        {
            let line = format_args!(
                "{} lacks the secret {}: {why}",
                spec.config.name,
                name.escape_ascii()
            );
            hardtack_platform::internal::say_as(hardtack_types::Severity::Error, line);
            spec.lacks_secrets |= flags & OPTIONAL == 0;
        }
    }
    for string in machine.values(kind::STRING, index) {
        spec.lacks_secrets |= strings.add(string, &|_| Ok(0)).is_err();
    }
    strings.finish();
    spec.strings = Some((GuestPhysAddr(at.into()), room));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_leaves_a_sound_structure() {
        let mut room = [9; 12];
        let mut strings = Strings::new(&mut room).unwrap();
        let one = |into: &mut [u8]| into.first_mut().map(|it| *it = b'1').map(|()| 1).ok_or("full");
        let added =
            ["a=", "long=", "bc=", ""].map(|start| strings.add(start.as_bytes(), &one).is_ok());
        strings.finish();
        assert_eq!((added, &room), ([true, false, true, false], b"\x03-\0a=1\0bc=1\0"));
    }
}
