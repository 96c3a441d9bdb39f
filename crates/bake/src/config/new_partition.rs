//! The `size` and `apart_from` of a partition, which have the host create it.

use hardtack_manifest::network::BoundedVec;
use hardtack_manifest::trailer::{NEW_PARTITIONS, NewPartition};
use hardtack_manifest::{Target, limit};
use hardtack_types::MIB;

use super::Guest;
use super::value::{Table, Value};
use crate::Result;
use crate::error::{Spanned, choose_from};

/// Less is no use to a file system.
const LEAST_REST: u64 = 32 * MIB;

pub struct Wish {
    /// In bytes, or `None` for the rest of a disk.
    pub size: Spanned<Option<u64>>,
    apart_from: Option<Spanned<String>>,
}

pub fn is_uuid(target: &Target) -> bool {
    let is_hex = |group: &&str| group.chars().all(|it| it.is_ascii_hexdigit());
    let groups = target.name().split('-');
    groups.clone().all(|it| is_hex(&it)) && groups.map(str::len).eq([8, 4, 4, 4, 12])
}

pub fn read_size(value: &Value) -> Result<Spanned<Option<u64>>> {
    let is_rest = value.string().is_ok_and(|text| text.trim().eq_ignore_ascii_case("rest"));
    Ok(value.spanned(if is_rest { None } else { Some(value.size(limit::DISK_SIZE)?) }))
}

/// Reads the keys of a disk or a volume. `obstacle` is why its partition cannot be created, if so.
pub fn read(table: &Table, obstacle: Option<&str>) -> Result<Option<Wish>> {
    let apart_from = table.read("apart_from", |v| Ok(v.spanned(v.string()?.to_owned())))?;
    match (table.read("size", read_size)?, obstacle, apart_from) {
        (Some(size), None, apart_from) => Ok(Some(Wish { size, apart_from })),
        (Some(size), Some(why), _) => Err(size.span.error(why, "remove `size`")),
        (None, _, Some(other)) => {
            Err(other.span.error("`apart_from` is for a partition that is created", "add a `size`"))
        }
        (None, _, None) => Ok(None),
    }
}

/// Why the host cannot create this.
pub fn obstacle(target: Option<&Target>, read_only: bool) -> Option<&'static str> {
    match target.filter(|target| !target.is_whole()) {
        None => Some("only a `partition` is created, so only that has a `size`"),
        Some(target) if is_uuid(target) => {
            Some("a partition that is named by its UUID is never created")
        }
        Some(_) => read_only.then_some("a read-only partition is never created"),
    }
}

/// Lists them for the host. `all` has the partitions of every guest in the file, chosen or not, and
/// `own` the places and sizes of the host's.
pub fn list(
    guests: &[Guest],
    all: &[String],
    own: impl Iterator<Item = ([u8; 2], u64)>,
) -> Result<BoundedVec<NewPartition, NEW_PARTITIONS>> {
    let disks = guests.iter().zip(0..).flat_map(|(guest, number)| {
        guest.disks.iter().flatten().zip(0..).map(move |(disk, index)| ([number, index], disk))
    });
    let place_of = |name: &str| {
        let is_it =
            |target: &Spanned<Target>| !target.value.is_whole() && target.value.name() == name;
        disks.clone().find(|(_, disk)| disk.target.as_ref().is_some_and(is_it)).map(|(at, _)| at)
    };
    let own = own.map(|(place, size)| NewPartition {
        place,
        apart_from: place,
        takes_rest: false,
        size: size.into(),
    });
    let mut listed = Vec::from_iter(own);
    for (place, Wish { size, apart_from }) in
        disks.clone().filter_map(|(at, it)| Some((at, it.wish.as_ref()?)))
    {
        let mut other = place;
        if let Some(Spanned { value: name, span }) = apart_from {
            if !all.contains(name) {
                let names = Vec::from_iter(all.iter().map(String::as_str));
                return Err(span.error(
                    format!("no guest has a partition {name:?}"),
                    choose_from(name, &names),
                ));
            } else if place_of(name) == Some(place) {
                return Err(
                    span.error("a partition cannot be apart from itself", "name the other one")
                );
            }
            other = place_of(name).unwrap_or(place);
        }
        if listed.len() == NEW_PARTITIONS {
            let cause = format!("more than {NEW_PARTITIONS} partitions have a `size`");
            return Err(size.span.error(cause, "make some beforehand"));
        }
        let (takes_rest, size) = (size.value.is_none(), size.value.unwrap_or(LEAST_REST));
        let size = size.next_multiple_of(MIB).into();
        listed.push(NewPartition { place, apart_from: other, takes_rest, size });
    }
    Ok(listed.into_iter().collect())
}
